"""QGIS's proxy, for the set-up and for the engine."""

from __future__ import annotations

from urllib.parse import quote

from qgis.core import QgsNetworkAccessManager
from qgis.PyQt.QtNetwork import QNetworkProxy


def proxy_variables() -> dict[str, str]:
    """Return the environment variables that make pip and GDAL use QGIS's proxy.

    The proxy is not given on a command line, because all users could read its password there.
    """
    manager = QgsNetworkAccessManager.instance()
    if manager is None:
        return {}
    proxy = manager.fallbackProxy()
    proxy_types = QNetworkProxy.ProxyType
    if not proxy.hostName() or proxy.type() in (proxy_types.NoProxy, proxy_types.DefaultProxy):
        return {}
    scheme = "socks5h" if proxy.type() == proxy_types.Socks5Proxy else "http"
    login = f"{quote(proxy.user(), safe='')}:{quote(proxy.password(), safe='')}@"
    address = f"{scheme}://{login if proxy.user() else ''}{proxy.hostName()}:{proxy.port()}"
    hosts = [url.split("://")[-1].split("/")[0] for url in manager.noProxyList() if url]
    variables = {"http_proxy": address, "https_proxy": address, "no_proxy": ",".join(hosts)}
    return {**variables, **{name.upper(): value for name, value in variables.items()}}
