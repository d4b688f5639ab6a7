"""Train, predict and merge the sample through QGIS: `demo.py FOLDER [MINUTES]`, in its Python."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import headless
from headless import SAMPLE
from qgis import core
from qgis.PyQt.QtCore import QPoint, QRect, QSize, Qt
from qgis.PyQt.QtGui import QColor, QFont, QImage, QLinearGradient, QPainter, QPen

_SIDE, _GAP = 400, 16


class Printed(core.QgsProcessingFeedback):
    def pushInfo(self, text: str | None) -> None:
        if text and not text.startswith("Results"):
            print(text, flush=True)


def run(job: str, load: bool = False, **values: Any) -> Any:
    import processing

    runner = processing.runAndLoadResults if load else processing.run
    return runner(f"terrasigma:{job}", values, feedback=Printed())


def _true_colour() -> Any:
    layer: Any = core.QgsRasterLayer(str(SAMPLE / "predictors.tif"), "Sentinel-2")
    renderer = core.QgsMultiBandColorRenderer(layer.dataProvider(), 3, 2, 1)
    layer.setRenderer(renderer)
    for colour, low, high in (("Red", 300, 1500), ("Green", 500, 1400), ("Blue", 700, 1500)):
        stretch = core.QgsContrastEnhancement(core.Qgis.DataType.UInt16)
        stretch.setContrastEnhancementAlgorithm(
            stretch.ContrastEnhancementAlgorithm.StretchToMinimumMaximum
        )
        stretch.setMinimumValue(low)
        stretch.setMaximumValue(high)
        getattr(renderer, f"set{colour}ContrastEnhancement")(stretch)
    return layer


def _panel(painter: Any, left: int, title: str, layer: Any) -> None:
    settings = core.QgsMapSettings()
    settings.setLayers([layer])
    settings.setExtent(layer.extent())
    settings.setOutputSize(QSize(_SIDE, _SIDE))
    job = core.QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    painter.drawImage(QPoint(left, 36), job.renderedImage())
    painter.setPen(QPen(QColor("white"), 2, Qt.PenStyle.DashLine))
    painter.drawLine(left, 36 + _SIDE * 3 // 4, left + _SIDE, 36 + _SIDE * 3 // 4)
    painter.setPen(QColor("#1f2933"))
    painter.drawText(left, 26, title)
    key = QRect(left, _SIDE + 46, _SIDE, 18)
    if not isinstance(layer.renderer(), core.QgsSingleBandPseudoColorRenderer):
        painter.drawText(key, 0, "There were no labels below the dashed line.")
        return
    shader = layer.renderer().shader().rasterShaderFunction()
    items, gradient = (
        shader.colorRampItemList(),
        QLinearGradient(left + 60, 0, left + _SIDE - 60, 0),
    )
    gradient.setStops([(i / (len(items) - 1), item.color) for i, item in enumerate(items)])
    painter.fillRect(key.adjusted(60, 2, -60, -2), gradient)
    painter.drawText(key, Qt.AlignmentFlag.AlignLeft, f"{items[0].value:.0f}")
    painter.drawText(key, Qt.AlignmentFlag.AlignRight, f"{items[-1].value:.0f}")


def draw(path: Path, panels: dict[str, Any]) -> None:
    image = QImage(len(panels) * (_SIDE + _GAP) + _GAP, _SIDE + 76, QImage.Format.Format_RGB32)
    image.fill(QColor("white"))
    painter, font = QPainter(image), QFont("DejaVu Sans")
    font.setPixelSize(15)
    painter.setFont(font)
    for number, (title, layer) in enumerate(panels.items()):
        _panel(painter, _GAP + number * (_SIDE + _GAP), title, layer)
    painter.end()
    image.save(str(path), quality=88)


def main(folder: Path, minutes: str = "0.7") -> None:
    def out(name: str) -> str:
        return str(folder / name)

    project: Any = core.QgsProject.instance()
    scene = project.addMapLayer(_true_colour())
    project.setCrs(scene.crs())
    labels = [str(SAMPLE / "labels.tif")]
    run(
        "train",
        INPUTS=[scene],
        LABELS=labels,
        MEMBERS=3,
        MINUTES=minutes,
        MODEL=out("swir.onnx"),
        REPORT=out("training.html"),
    )
    own = run(
        "predict",
        INPUT=scene,
        MODELS=[out("swir.onnx")],
        MEAN="TEMPORARY_OUTPUT",
        MEMBER_FOLDER="TEMPORARY_OUTPUT",
    )
    layers = {role.upper(): out(f"{role}.tif") for role in ("mean", "variance", "sd")}
    run("merge", True, MEANS=own["MEMBER_MEANS"], VARIANCES=own["MEMBER_VARIANCES"], **layers)
    check = [str(SAMPLE / "check.tif")]
    run(
        "evaluate",
        MEANS=[layers["MEAN"]],
        VARIANCES=[layers["VARIANCE"]],
        LABELS=check,
        SCORES=out("scores.json"),
        REPORT=out("scores.html"),
    )

    shown = {Path(layer.source()).stem: layer for layer in project.mapLayers().values()}
    panels = {
        "Sentinel-2's 10 m bands": scene,
        "Predicted short-wave infrared": shown["mean"],
        "Its standard deviation": shown["sd"],
    }
    draw(folder / "demo.jpg", panels)
    project.viewSettings().setDefaultViewExtent(
        core.QgsReferencedRectangle(scene.extent(), scene.crs())
    )
    if not project.write(out("demo.qgz")):
        sys.exit(project.error())
    project.clear()
    [scores] = json.loads((folder / "scores.json").read_text())
    print(f"\nOn unseen ground, {scores['r2']:.0%} of the variation is explained, and")
    print(f"{scores['coverage_90']:.0%} of the truth is in the 90 % interval.")
    print(f"Open {out('demo.jpg')}, or {out('demo.qgz')} in QGIS.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as profile:
        headless.start(Path(profile))
        main(Path(sys.argv[1]).resolve(), *sys.argv[2:])
