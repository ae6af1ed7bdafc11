"""The shapes that are timed, as overrides of `meta-train`, on random pixels."""

import torch

from meta_exp.config.compose import composer, resolve
from meta_exp.data.images.store import ImageStore
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.splits import split_classes
from meta_exp.jobs.build import Job, build_job

_IMAGES = "dataset=custom dataset._target_=workloads.RandomImages"
_SMALL = f"{_IMAGES} +dataset.shape=[1,28,28] +dataset.classes=1100 +dataset.images=20"
_LARGE = f"{_IMAGES} +dataset.shape=[3,84,84] +dataset.classes=64 +dataset.images=30 n_query=15"
_COLOUR = f"{_IMAGES} +dataset.shape=[3,32,32] +dataset.classes=64 +dataset.images=30 n_query=15"
_FIVE_STEPS = "meta_batch_size=4 algorithm.inner_steps=5 algorithm.inner_lr=0.01 learner.head_init=xavier"
_STRIDED = f"{_SMALL} n_query=1 learner.width=64 learner.downsample=stride learner.head_init=xavier"
_LSTM = "algorithm=lstm meta_batch_size=1 n_query=15 grad_clip=0.25 learner.head_init=xavier"
_CLASSIFIER = "algorithm=logistic train_n_way=64 train_n_query=1 meta_batch_size=2 optimizer=adam weight_decay=null"

WORKLOADS = {
    "omniglot_5way": f"{_STRIDED} meta_batch_size=32",
    "omniglot_20way": f"{_STRIDED} n_way=20 meta_batch_size=16 algorithm.inner_steps=5 algorithm.inner_lr=0.1",
    "cifar_fs": f"{_COLOUR} {_FIVE_STEPS}",
    "84px": f"{_LARGE} {_FIVE_STEPS}",
    "sinusoid": "dataset=sinusoid meta_lr=1e-3 schedule=constant",
    "lstm_28px": f"{_SMALL} {_LSTM} algorithm.inner_steps=12",
    "lstm_84px": f"{_LARGE} {_LSTM} algorithm.inner_steps=8 k_shot=5",
    "classifier": f"{_LARGE} {_CLASSIFIER} learner=photo_conv learner.widths=[32,64,128,192,256]",
}


class RandomImages(ImageTasks):
    def __init__(self, shape: list[int], classes: int, images: int) -> None:
        counts = {str(number): images for number in range(classes + 40)}
        pixels = torch.randint(256, (sum(counts.values()), *shape), dtype=torch.uint8)
        super().__init__(ImageStore(pixels, counts), split_classes(counts, classes, 20), rotate=shape[0] == 1)


def build(workload: str, overrides: list[str]) -> Job:
    with composer() as configs:
        words = [*WORKLOADS[workload].split(), "steps=60000", "logger=none", *overrides]
        return build_job(resolve(configs.compose(words)))
