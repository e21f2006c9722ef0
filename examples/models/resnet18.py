"""Image classification, at 224 by 224."""

import timm
import torch

import breakeven as be

classifier = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
images = torch.randn(32, 3, 224, 224, generator=torch.Generator().manual_seed(0))

be.model(classifier, {batch: images[:batch] for batch in (1, 8, 32)}, name="resnet18")
