"""Layers on a web server, behind a proxy or a login. The server is the test's own."""

import subprocess
import sys

import pytest
from in_qgis import close, raster, read, run
from osgeo import gdal
from qgis import core

SERVER = """
import base64, http.server, re
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        login = self.headers["Authorization"] == "Basic " + base64.b64encode(b"ann:s3cret").decode()
        status = 401 if "private" in self.path and not login else 200 if self.path.endswith("a.tif") else 404
        body = open("a.tif", "rb").read() if status == 200 else b""
        span = body and re.findall(r"\\d+", self.headers["Range"] or "")
        self.send_response(206 if span else status)
        self.send_header("WWW-Authenticate", 'Basic realm="maps"')
        if span:
            size, body = len(body), body[int(span[0]) : int(span[1]) + 1]
            self.send_header("Content-Range", f"bytes {span[0]}-{int(span[0]) + len(body) - 1}/{size}")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))
    do_HEAD = do_GET
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture
def port():
    raster("a.tif", [[1, 5]])
    with subprocess.Popen(
        [sys.executable, "-c", SERVER], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        yield int(server.stdout.readline())
        server.kill()


def test_the_engine_reads_through_qgiss_proxy(port, models):
    proxy = {"Enabled": True, "Type": "HttpProxy", "Host": "127.0.0.1", "Port": port}
    try:
        for key, value in proxy.items():
            core.QgsSettings().setValue(f"proxy/proxy{key}", value)
        core.QgsNetworkAccessManager.instance().setupDefaultProxyAndCache()
        gdal.SetConfigOption(
            "GDAL_HTTP_PROXY", f"127.0.0.1:{port}"
        )  # as QGIS does for its own GDAL
        run(
            "predict",
            input="/vsicurl/http://maps.invalid/a.tif",
            models=models["shifted"],
            mean="m.tif",
        )
    finally:
        gdal.SetConfigOption("GDAL_HTTP_PROXY", None)
        core.QgsSettings().remove("proxy")
        core.QgsNetworkAccessManager.instance().setupDefaultProxyAndCache()
    close(read("m.tif"), [[3, 7]])


def test_a_login_is_used_and_is_neither_logged_nor_stored(port, models):
    layer = core.QgsRasterLayer(
        f"/vsicurl/http://ann:s3cret@127.0.0.1:{port}/private/a.tif", "private"
    )
    feedback = core.QgsProcessingFeedback()
    run("predict", feedback, input=layer, models=models["shifted"], mean="m.tif")
    close(read("m.tif"), [[3, 7]])
    assert "s3cret" not in feedback.textLog() + gdal.Info("m.tif")
