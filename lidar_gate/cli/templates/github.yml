name: lidar-gate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  robustness:
    # With real data, a self-hosted runner that has the dataset and a GPU.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install the detector and lidar-gate
        # List lidar-gate there by its git URL or as a wheel. It is not on PyPI.
        run: pip install -r requirements.txt
      - name: Restore Allure's history
        uses: actions/cache/restore@v4
        with:
          path: reports/allure-history
          key: lidar-gate-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: lidar-gate-
      - name: Attack the detector
        # The baseline changes only when you commit a run's baseline.json under this name.
        run: |
          if [ -f robustness-baseline.json ]; then
            lidar-gate run -n auto --maxprocesses 4 --baseline robustness-baseline.json
          else
            echo "::warning::There is no robustness-baseline.json, so regressions go unseen."
            lidar-gate run -n auto --maxprocesses 4
          fi
      - name: Render Allure
        if: ${{ !cancelled() && hashFiles('reports/summary.json') != '' }}
        run: lidar-gate report
      - name: Keep Allure's history
        if: ${{ !cancelled() && github.event_name == 'push' }}
        uses: actions/cache/save@v4
        with:
          path: reports/allure-history
          key: lidar-gate-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Publish the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: lidar-gate
          path: reports/*.*
