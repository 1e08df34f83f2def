"""The sparse 3D encoder of CenterPoint and FocalFormer3D."""

from torch import Tensor, nn

from lidar_gate.detectors.nets.encoders import to_canvas
from lidar_gate.detectors.nets.layers import BACKBONE_EPS
from lidar_gate.detectors.nets.sparse_conv import Sites, SparseConv, Window
from lidar_gate.detectors.nets.voxels import Voxels
from lidar_gate.detectors.nets.windows import Windows
from lidar_gate.detectors.specs import Grid, SparseSpec

Sparse = tuple[Tensor, Sites]


class _Layer(nn.Sequential):
    """Submanifold, unless it is given a window."""

    def __init__(self, inputs: int, width: int, window: Window | None = None) -> None:
        conv = SparseConv(inputs, width, (window or Window()).kernel)
        super().__init__(conv, nn.BatchNorm1d(width, BACKBONE_EPS))
        self.window = window

    def forward(self, sparse: Sparse) -> Sparse:
        features, sites = sparse
        outputs = sites.reached_by(self.window) if self.window else sites
        wiring = sites.wire(outputs, self.window) if self.window else sites.submanifold
        return self[1](self[0](features, wiring)).relu_(), outputs


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = SparseConv(width, width), nn.BatchNorm1d(width, BACKBONE_EPS)
        self.conv2, self.bn2 = SparseConv(width, width), nn.BatchNorm1d(width, BACKBONE_EPS)

    def forward(self, sparse: Sparse) -> Sparse:
        features, sites = sparse
        hidden = self.bn1(self.conv1(features, sites.submanifold)).relu_()
        return self.bn2(self.conv2(hidden, sites.submanifold)).add_(features).relu_(), sites


class SparseEncoder(nn.Module):
    def __init__(self, spec: SparseSpec, grid: Grid, inputs: int) -> None:
        super().__init__()
        self.shape = shape = (spec.depth, *grid.shape_zyx[1:])
        self.conv_input = _Layer(inputs, spec.widths[0])
        self.encoder_layers = nn.Sequential()
        for stage, (width, blocks) in enumerate(zip(spec.widths, spec.blocks, strict=True)):
            layers = nn.Sequential(*(_Residual(width) for _ in range(blocks)))
            if stage < len(spec.z_pads):
                window = Window(stride=(2, 2, 2), pad=(spec.z_pads[stage], 1, 1))
                layers.append(_Layer(width, spec.widths[stage + 1], window))
                shape = window.output_shape(shape)
            self.encoder_layers.add_module(f"encoder_layer{stage + 1}", layers)
        window = Window((3, 1, 1), (2, 1, 1), (0, 0, 0))
        self.conv_out = _Layer(spec.widths[-1], spec.widths[-1], window)
        self.width = spec.widths[-1] * window.output_shape(shape)[0]

    def forward(self, features: Tensor, voxels: Voxels, windows: Windows | None = None) -> Tensor:
        sparse = self.conv_input((features, Sites(voxels.cells, self.shape, voxels.clouds)))
        features, sites = self.conv_out(self.encoder_layers(sparse))
        return to_canvas(features, sites.cells, voxels.clouds, sites.shape, windows)
