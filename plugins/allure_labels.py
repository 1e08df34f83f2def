"""Files each result in Allure under its model, attack and criterion, with its figures."""

from collections.abc import Generator

import allure
import pytest

from lidar_gate.cli.session import GATE, RESULT
from lidar_gate.report.summary import DEMO_NOTE


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    try:
        return (yield)
    finally:
        if result := item.stash.get(RESULT, None):
            case = result.case
            allure.dynamic.epic(case.model)
            allure.dynamic.feature(case.attack)
            allure.dynamic.story(case.criterion)
            lines = [result.message]
            if item.config.stash[GATE].settings.plan.models[case.model].has_demo_weights:
                lines.append(f"{case.model} {DEMO_NOTE}.")
            # Plain text, since a description would be rendered as Markdown.
            allure.attach("\n".join(lines), result.verdict, allure.attachment_type.TEXT)
            item.user_properties.append(("result", " ".join(lines)))
