"""The published weights that the pack downloads."""

from .download import HUB
from .hub import HubModel, stable_diffusion
from .weights import WeightsFile

_ROMA = "https://github.com/Parskatt/storage/releases/download/roma"
_DINOV2 = "https://dl.fbaipublicfiles.com/dinov2/dinov2_vitl14"
_WITHOUT_ROMA = (
    "The depth matcher needs no download. To use it in place of RoMa, add --matcher depth to the "
    "command, or use the Match Views (Depth) node."
)
WITHOUT_AN_EDITOR = 'To try the pack with no download, use the built-in model "practice".'

INSTRUCT_PIX2PIX = stable_diffusion(
    "timbrooks/instruct-pix2pix", "instruct-pix2pix", WITHOUT_AN_EDITOR
)
SD_TURBO = stable_diffusion("stabilityai/sd-turbo", "sd-turbo")
EDGE_TO_IMAGE = WeightsFile(
    "edge_to_image_loras.pkl",
    "https://www.cs.cmu.edu/~img2img-turbo/models/edge_to_image_loras.pkl",
)
ROMA = {
    scene: WeightsFile(f"roma_{scene}.pth", f"{_ROMA}/roma_{scene}.pth", None, _WITHOUT_ROMA)
    for scene in ("outdoor", "indoor")
}
DINOV2_LARGE = WeightsFile(
    "dinov2_vitl14_pretrain.pth", f"{_DINOV2}/dinov2_vitl14_pretrain.pth", None, _WITHOUT_ROMA
)
VGG16 = WeightsFile(
    "vgg16.tv_in1k.safetensors",
    f"{HUB}/timm/vgg16.tv_in1k/resolve/main/model.safetensors",
    "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
)
SAM = HubModel("facebook/sam-vit-base", "sam-vit-base")
DINOV2_SMALL = HubModel("facebook/dinov2-small", "dinov2-small")
CLIP = HubModel(
    "openai/clip-vit-base-patch32",
    "clip-vit-base-patch32",
    # Published as preprocessor_config.json. transformers 5 saves processor_config.json.
    ("config.json", "*processor_config.json", "tokenizer_config.json"),
)
ALL = (
    *(INSTRUCT_PIX2PIX, SD_TURBO, EDGE_TO_IMAGE, *ROMA.values(), DINOV2_LARGE),
    *(VGG16, SAM, DINOV2_SMALL, CLIP),
)
