"""Write single-file HTML pages that open offline."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

from ..storage.atomic import write_file

_SCRIPT_DIRECTORY = Path(__file__).with_name("templates") / "scripts"
_DECK_GL_BUNDLE = "pydeck/nbextension/static/index.js"  # what pydeck embeds in its offline pages


def save_page(path: Path, template: str, scripts: Sequence[str] = (), **values: object) -> None:
    """Render the Jinja `template` with `values`, which are escaped, and write it to `path`.

    `scripts` are file names in `templates/scripts`. They run in order as one module, after
    deck.gl. The page's content security policy allows no other script and no request.
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    sources, pydeck_license = [], None
    if scripts:
        pydeck = distribution("pydeck")
        library = Path(str(pydeck.locate_file(_DECK_GL_BUNDLE))).read_text("utf-8")
        sources = [
            library.replace("</script", r"<\/script"),
            "\n".join((_SCRIPT_DIRECTORY / name).read_text("utf-8") for name in scripts),
        ]
        pydeck_license = pydeck.read_text("licenses/LICENSE.txt")
    loader = PackageLoader(__package__)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    page = environment.get_template(template).render(
        values,
        scripts={_encode_base64(hashlib.sha256(s.encode()).digest()): s for s in sources},
        pydeck_license=pydeck_license,
    )
    write_file(path, page)


def to_data_url(content: bytes, media_type: str) -> str:
    """Return a `data:` URL that embeds `content`."""
    return f"data:{media_type};base64,{_encode_base64(content)}"


def to_jpeg_data_url(jpeg: bytes) -> str:
    """Return a `data:` URL that embeds `jpeg`."""
    return to_data_url(jpeg, "image/jpeg")


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
