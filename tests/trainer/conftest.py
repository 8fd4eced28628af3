import pytest
import torch
from safetensors.torch import save_file


@pytest.fixture(scope="session")
def random_backbone(tmp_path_factory):
    import timm  # Not before the hub is set offline.

    from kcnn.trainer.devices import seeded
    from kcnn.trainer.networks import mobile

    folder = tmp_path_factory.mktemp("models")
    with seeded(0), torch.no_grad():
        model = timm.create_model(mobile.MODEL.removeprefix("timm/"), pretrained=False)
        for norm in (module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)):
            norm.weight.copy_((torch.rand_like(norm.weight) + 0.5) * torch.randn_like(norm.weight).sign())
            norm.bias.normal_(std=0.2)
            norm.momentum = 1
        model(torch.randn(8, 3, 64, 64))
    (folder / mobile.MODEL).mkdir(parents=True)
    save_file(model.state_dict(), folder / mobile.MODEL / "model.safetensors")
    return folder, model.eval()


@pytest.fixture
def backbone(random_backbone, monkeypatch):
    """timm's MobileNetV4 with random weights, which stands for the hub's."""
    monkeypatch.setenv("KCNN_MODELS", str(random_backbone[0]))
    return random_backbone[1]
