"""torchvision and transformers on the virtual machine."""

import numpy as np
import pytest
import torch

from fake_tensor import FakeTensorMode, UnknownValueError, materialize


@pytest.fixture
def torchvision():
    return pytest.importorskip("torchvision")


def test_the_old_tensor_types_know_their_instances():
    types = (torch.ByteTensor, torch.FloatTensor, torch.cuda.ByteTensor, torch.cuda.FloatTensor)
    with FakeTensorMode():
        for index, tensor_type in enumerate(types):
            device = "cuda:1" if tensor_type.is_cuda else "cpu"
            tensor = torch.ones(2, dtype=tensor_type.dtype, device=device)
            assert [i for i, each in enumerate(types) if isinstance(tensor, each)] == [index]
    assert isinstance(torch.ones(2), torch.FloatTensor) and not isinstance(2, torch.FloatTensor)


def test_images_are_read_and_scaled_as_for_real(torchvision, tmp_path):
    pixels = np.arange(36, dtype=np.uint8).reshape(3, 4, 3)
    torchvision.transforms.ToPILImage()(pixels).save(path := tmp_path / "image.png")
    expected = torch.from_numpy(pixels).permute(2, 0, 1) / 255
    with FakeTensorMode():
        converted = torchvision.transforms.ToTensor()(pixels).cuda()
        decoded = torchvision.io.decode_image(str(path)).cuda() / 255
    torch.testing.assert_close([materialize(converted), materialize(decoded)], [expected] * 2)


def test_nms_is_assumed_to_keep_every_box(torchvision):
    def suppress(count):
        boxes, scores = torch.rand(count, 4, device="cuda"), torch.rand(count, device="cuda")
        return torchvision.ops.batched_nms(boxes, scores, (scores * 90).long(), 0.5)

    with FakeTensorMode(), pytest.raises(UnknownValueError, match="torchvision::nms"):
        suppress(7)
    with FakeTensorMode(unknown_values="assume") as mode:
        assert [len(suppress(count)) for count in (7, 30_000)] == [7, 30_000]
    assert [(one.op, one.times) for one in mode.assumptions] == [("torchvision::nms", 1)] * 2


def test_a_detector_runs_and_trains(torchvision):
    with FakeTensorMode(unknown_values="assume"), torch.device("cuda"):
        model = torchvision.models.detection.fasterrcnn_resnet50_fpn(weights_backbone=None)
        images = [torch.rand(3, 64, 64)]
        target = {"boxes": torch.tensor([[1.0, 1, 9, 9]]), "labels": torch.tensor([1])}
        sum(model(images, [target]).values()).backward()
        [found] = model.eval()(images)
    assert found["boxes"].shape == (model.roi_heads.detections_per_img, 4)
    assert all(each.grad.is_cuda for each in model.roi_heads.parameters())


def test_a_keypoint_detector_runs(torchvision):
    with FakeTensorMode(unknown_values="assume"), torch.device("cuda"):
        detection = torchvision.models.detection
        model = detection.keypointrcnn_resnet50_fpn(weights_backbone=None, box_detections_per_img=3)
        [found] = model.eval()([torch.rand(3, 64, 64)])
    assert found["keypoints"].shape == (3, 17, 3)


def test_a_mixture_of_experts_runs_in_inference():
    transformers = pytest.importorskip("transformers")
    config = transformers.MixtralConfig(num_hidden_layers=1)
    with FakeTensorMode(), torch.device("cuda"), torch.no_grad():
        model = transformers.MixtralForCausalLM(config).bfloat16().eval()
        assert model(torch.randint(100, (2, 8))).logits.shape == (2, 8, config.vocab_size)


def test_transformers_asks_again_whether_there_is_a_gpu():
    has_gpu = pytest.importorskip("transformers").utils.is_torch_cuda_available
    before = has_gpu()
    with FakeTensorMode():
        assert has_gpu()
    assert has_gpu() == before == torch.cuda.is_available()
