from pathlib import Path

import numpy as np
import pytest
from made import at, raster

from terrasigma.engine.prediction import precision
from terrasigma.engine.training import stopping


@pytest.fixture
def large_job(monkeypatch):
    """Small scenes take the path of large ones."""
    monkeypatch.setattr(precision, "SMALL_JOB", 0)
    monkeypatch.setattr(precision, "LARGE_JOB", 0)


@pytest.fixture
def steps(monkeypatch):
    """Ends training after that many steps, so that results do not depend on the machine's speed."""
    return lambda count: monkeypatch.setattr(stopping, "MOST_STEPS", count)


@pytest.fixture
def product():
    """A Sentinel-2 L2A product. Class n of the scene classification fills column n at 20 m."""
    root, images = Path("S2A_MSIL2A_20230601T100031.SAFE"), []

    def image(band, metres, values):
        images.append(
            f"GRANULE/L2A_T33TWL/IMG_DATA/R{metres}m/T33TWL_20230601T100031_{band}_{metres}m"
        )
        raster(
            root / f"{images[-1]}.jp2",
            values,
            driver="JP2OpenJPEG",
            transform=at(metres),
            reversible=True,
            quality=100,
        )

    blue = np.full((24, 24), 1500, "uint16")
    blue[0, 8] = 0
    image("B02", 10, blue), image("B02", 20, np.full((12, 12), 9999, "uint16"))
    image("B8A", 20, np.uint16([[9000 if n in (8, 9, 10) else 4000 for n in range(12)]] * 12))
    image("SCL", 20, np.uint8([range(12)] * 12))
    files = "".join(f"<IMAGE_FILE>{name}</IMAGE_FILE>" for name in images)
    offsets = "".join(
        f'<BOA_ADD_OFFSET band_id="{n}">{-2000 if n == 8 else -1000}</BOA_ADD_OFFSET>'
        for n in range(13)
    )
    (root / "MTD_MSIL2A.xml").write_text(
        f"""<n1:Level-2A_User_Product xmlns:n1="urn:level-2a"><n1:General_Info>
        <Product_Info><Granule>{files}</Granule></Product_Info><Product_Image_Characteristics>
        <BOA_QUANTIFICATION_VALUE unit="none">10000</BOA_QUANTIFICATION_VALUE>
        <BOA_ADD_OFFSET_VALUES_LIST>{offsets}</BOA_ADD_OFFSET_VALUES_LIST>
        </Product_Image_Characteristics></n1:General_Info></n1:Level-2A_User_Product>"""
    )
    return root
