"""Well-known architectures, with their published weights or with random ones that need no download."""

from typing import Any

import timm
import torch
import transformers
from torch import Tensor, nn

from models.workload import Workload, image_workload

TOKENS = 128


class FirstOutput(nn.Module):
    """Gives a transformers model positional arguments and one plain tensor as its result."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, tensors, strict=True)))[0]


def wrap(model: nn.Module, **inputs: Tensor) -> Workload:
    return Workload(FirstOutput(model, list(inputs)).eval(), inputs)


def text_encoder(model: nn.Module, tokens: int) -> Workload:
    mask = (torch.arange(tokens) < tokens - tokens // 8).long()[None]
    return wrap(model, input_ids=torch.randint(model.config.vocab_size, (1, tokens)), attention_mask=mask)


def random_bert(tiny: bool, **sizes: Any) -> Workload:
    if tiny:
        sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
        sizes["vocab_size"] = 100
    model = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
    return text_encoder(model, 16 if tiny else TOKENS)


def random_minilm(tiny: bool) -> Workload:
    return random_bert(tiny, hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)


def random_resnet(name: str, tiny: bool) -> Workload:
    sizes = {"layers": (1, 1, 1, 1), "channels": (8, 8, 16, 16), "num_classes": 10} if tiny else {}
    return image_workload(timm.create_model(name, **sizes), 64 if tiny else 224)


def resnet(name: str) -> Workload:
    return Workload(timm.create_model(f"hf_hub:timm/{name}.a1_in1k", pretrained=True), {"image": test_image()})


def bert() -> Workload:
    return text_encoder(transformers.BertModel.from_pretrained("google-bert/bert-base-uncased"), TOKENS)


def vit() -> Workload:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return wrap(model, pixel_values=test_image())


def whisper_encoder() -> Workload:
    """On 30 seconds of a rising tone in noise."""
    name = "openai/whisper-tiny"
    seconds = torch.arange(30 * 16000) / 16000
    sound = 0.3 * torch.sin(2 * torch.pi * (200 + 20 * seconds) * seconds) + 0.02 * torch.randn(len(seconds))
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
    features = extractor(sound.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    return wrap(transformers.WhisperModel.from_pretrained(name).encoder, input_features=features)


def test_image() -> Tensor:
    """Smooth random colours, normalised as a photograph would be."""
    return nn.functional.interpolate(torch.randn(1, 3, 14, 14), size=224, mode="bicubic")
