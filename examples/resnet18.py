"""Classifies an image with timm/resnet18.a1_in1k, exported by torch.onnx.export.

scripts/example resnet18 photo.jpg
"""

from pathlib import Path

import numpy as np
import timm
from PIL import Image

from harness.check import check
from harness.command import Array
from harness.program import model_parser, run_main
from models import catalogue


def read_image(path: Path) -> Array:
    config = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg("resnet18.a1_in1k").to_dict())
    return np.asarray(timm.data.create_transform(**config)(Image.open(path).convert("RGB"))[None])


def main() -> None:
    parser = model_parser(__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="default: a random pattern")
    args = parser.parse_args()

    photo = {"image": read_image(args.image)} if args.image else None
    case = catalogue.case("resnet18")
    result = check(
        case.model, photo or case.inputs, precision=args.precision, level=args.level, device=args.device, checkers=False
    )
    print(f"operators: {result.compiled['nodes']}, launches: {result.ran['launches']}\n")
    scores = np.exp(result.outputs[0][0] - result.outputs[0].max())
    labels = timm.data.ImageNetInfo()
    for index in np.argsort(-scores)[:5]:
        print(f"{scores[index] / scores.sum():7.1%}  {labels.index_to_description(int(index))}")
    print(f"\nrelative L2 error against ONNX Runtime: {result.error:.1e}")


if __name__ == "__main__":
    run_main(main)
