"""A notebook, with its stored outputs, as a page."""

import base64
import json
import re
from itertools import groupby
from operator import itemgetter


def joined(outputs):
    """The outputs, with printed text that arrived in several pieces as one."""
    for kind, run in groupby(outputs, itemgetter("output_type")):
        if kind == "stream":
            yield {"text": [line for piece in run for line in piece["text"]]}
        else:
            yield from run


def page_and_pictures(path):
    blocks, pictures = [], {}
    for cell in json.loads(path.read_text("utf-8"))["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "markdown":
            blocks.append(source.replace("](../docs/", "](../").replace(".ipynb)", ".md)"))
            continue
        blocks.append(f"```python\n{source}\n```")
        for output in joined(cell["outputs"]):
            data = {kind: "".join(content) for kind, content in output.get("data", {}).items()}
            if "image/png" in data:
                name = f"{path.stem}-{len(pictures)}.png"
                pictures[f"tutorials/{name}"] = base64.b64decode(data["image/png"])
                blocks.append(f"![The plot that this code draws]({name})")
            elif "text/html" in data:
                blocks.append(re.sub("<style.*?</style>", "", f"<div>{data['text/html']}</div>", flags=re.S))
            else:
                blocks.append(f"```text\n{data.get('text/plain') or ''.join(output['text']).rstrip()}\n```")
    return {f"tutorials/{path.stem}.md": "\n\n".join(blocks)} | pictures
