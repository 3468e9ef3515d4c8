"""What a release wrote must stay as it wrote it. A new release adds an archive, and a line here."""

import hashlib

from tests.store.archives import HERE

SHA256 = {
    "format-1.tar.xz": "13ec23021283fcc8b498fade8dba1d3716aed9574d41c029f1f44988e1f5d9e6",
    "release-0.2.0.tar.xz": "53e87a5f452ede1a98aeccc68b908abbf54e44a55653f13cf650ee135f5ff626",
    "release-0.3.0.tar.xz": "bd5d8a9fd470858ae711d882e6c5dc5263c9d01a7d83720da55c5fcb21bbfc94",
}


def test_no_archive_has_changed():
    archives = HERE.glob("*.tar.xz")
    assert {x.name: hashlib.sha256(x.read_bytes()).hexdigest() for x in archives} == SHA256
