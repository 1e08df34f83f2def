"""The pytest plugins of a gate run."""

pytest_plugins = [
    "lidar_gate.plugins.lifecycle",
    "lidar_gate.plugins.faults",
    "lidar_gate.plugins.cases",
    "lidar_gate.plugins.workers",
    "lidar_gate.plugins.progress",
    "lidar_gate.plugins.summary",
    "lidar_gate.plugins.shards",
    "lidar_gate.plugins.allure_labels",
    "lidar_gate.fixtures.inputs",
    "lidar_gate.fixtures.verdicts",
]
