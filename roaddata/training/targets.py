"""A scene's labels as a view shows them, in the forms that a model needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F

from roaddata.augment.geometry import Silhouette, View
from roaddata.core.images import VOID, look_up
from roaddata.core.runs import Array, Size, paint
from roaddata.core.scene import Scene
from roaddata.models.contract import MASK_STRIDE, PATCH_SIDE, Needs, Targets

_LEAST_SHOWN = 0.1  # an object that a crop leaves less of is ignored, not learnt


@dataclass(frozen=True)
class TargetMaker:
    needs: Needs
    classes: Sequence[str]
    semantic_classes: Sequence[str]

    def __call__(self, scene: Scene, view: View, canvas_hw: Size) -> Targets:
        targets = Targets()
        if self.needs.objects:
            targets, learnt = self._objects(scene, view, canvas_hw)
        if self.needs.semantic:
            semantic = self._semantic(scene, view, canvas_hw, self.needs.semantic)
            targets = replace(targets, semantic=torch.from_numpy(semantic))
        if self.needs.segments:
            segments = self._segments(scene, view, canvas_hw, learnt)
            targets = replace(targets, segments=torch.from_numpy(segments))
        if self.needs.spectra:
            from roaddata.spectra import distance_spectra

            spectra = distance_spectra((segments + 1 - len(self.semantic_classes)).clip(min=0))
            planes = np.concatenate((spectra.normalised(MASK_STRIDE), spectra.weights()[None]))
            targets = replace(targets, spectra=torch.from_numpy(planes))
        return targets

    def finished(self, targets: Targets, seed: int) -> Targets:
        """Those of a whole canvas, ready for the loss."""
        seeded = replace(targets, seed=seed)
        return self.needs.assign(seeded) if self.needs.assign else seeded

    def _objects(self, scene: Scene, view: View, canvas_hw: Size) -> tuple[Targets, list[int]]:
        """The targets, and the positions in the scene of the objects that they hold."""
        cells_hw = canvas_hw[0] // MASK_STRIDE, canvas_hw[1] // MASK_STRIDE
        ignore = np.zeros(cells_hw, np.uint8)
        if scene.void:
            Silhouette(scene.void, view).draw_on(ignore, MASK_STRIDE)
        shown = {}
        for i, instance in enumerate(scene.objects):
            silhouette = Silhouette(instance.mask(scene.size_hw), view)
            if instance.crowd or not instance.shape or silhouette.share_shown < _LEAST_SHOWN:
                silhouette.draw_on(ignore, MASK_STRIDE)
            else:
                shown[i] = silhouette
        masks = np.zeros((len(shown) * self.needs.masks, *cells_hw), np.uint8)
        for canvas, silhouette in zip(masks, shown.values(), strict=False):
            silhouette.draw_on(canvas, MASK_STRIDE)
        patches = [s.over_box(PATCH_SIDE) for s in shown.values() if self.needs.patches]
        labels = [self.classes.index(scene.objects[i].label) for i in shown]
        targets = Targets(
            labels=torch.tensor(labels, dtype=torch.long),
            boxes_xyxy=torch.tensor([s.box_xyxy for s in shown.values()]).float().view(-1, 4),
            ignore=torch.from_numpy(ignore),
            masks=torch.from_numpy(masks),
            patches=torch.from_numpy(np.array(patches, np.uint8)).view(-1, PATCH_SIDE, PATCH_SIDE),
        )
        return targets, list(shown)

    def _semantic(self, scene: Scene, view: View, canvas_hw: Size, stride: int) -> Array:
        canvas = np.full((canvas_hw[0] // stride, canvas_hw[1] // stride), VOID, np.uint8)
        if scene.semantic:
            table = scene.semantic.table({name: i for i, name in enumerate(self.semantic_classes)})
            seen = look_up(table, view.labels(scene.semantic.values, stride))
            canvas[: len(seen), : seen.shape[1]] = seen
        return canvas

    def _segments(self, scene: Scene, view: View, canvas_hw: Size, learnt: Sequence[int]) -> Array:
        """Pixels of an object class that no learnt object claims are crowds or scraps: -1."""
        table = np.full(256, -1)
        stuff = [i for i, name in enumerate(self.semantic_classes) if name not in self.classes]
        table[stuff] = stuff
        segments = table[self._semantic(scene, view, canvas_hw, MASK_STRIDE)]
        masks = [scene.objects[i].mask(scene.size_hw) for i in learnt]
        ids = paint(masks, range(1, len(masks) + 1), scene.size_hw, np.min_scalar_type(len(masks)))
        seen = view.labels(ids, MASK_STRIDE).astype(np.int64)
        window = segments[: len(seen), : seen.shape[1]]
        np.copyto(window, seen + len(self.semantic_classes) - 1, where=seen > 0)
        return segments


def two_by_two(tiles: Sequence[Targets]) -> Targets:
    """The object targets of four equal tiles, row by row, as those of one canvas."""
    height, width = tiles[0].ignore.shape
    moved = []
    for i, tile in enumerate(tiles):
        y, x = i // 2 * height, i % 2 * width
        margins = x, width - x, y, height - y
        boxes = tile.boxes_xyxy + MASK_STRIDE * torch.tensor([x, y, x, y])
        ignore, masks = F.pad(tile.ignore[None], margins), F.pad(tile.masks, margins)
        moved.append((tile.labels, boxes, ignore, masks, tile.patches))
    labels, boxes, ignore, masks, patches = map(torch.cat, zip(*moved, strict=True))
    return Targets(labels, boxes, ignore.amax(0), masks, patches)
