lidar-gate:
  # With real data, add the tags of a runner that has the dataset and a GPU.
  image: python:3.11
  before_script:
    # List lidar-gate there by its git URL or as a wheel. It is not on PyPI.
    - pip install -r requirements.txt
  script:
    # The baseline changes only when you commit a run's baseline.json under this name.
    - |
      if [ -f robustness-baseline.json ]; then
        lidar-gate run -n auto --maxprocesses 4 --baseline robustness-baseline.json
      else
        echo "There is no robustness-baseline.json, so regressions go unseen."
        lidar-gate run -n auto --maxprocesses 4
      fi
  after_script:
    # Where the image has Node.js.
    - if command -v npx; then lidar-gate report; fi
  cache:
    key: lidar-gate
    when: always
    paths: [reports/allure-history]
  artifacts:
    when: always
    paths: [reports/*.*]
    reports:
      junit: reports/junit.xml
