"""Kafka Streams counts exactly once while its instances and the brokers are killed."""

import pytest

import streams
from admin import Admin
from conftest import Brokers
from toolbox import Toolbox

pytestmark = pytest.mark.timeout(600)


def test_counts_are_exact_across_kill_9_of_each_instance_and_broker(
    brokers: Brokers, toolbox: Toolbox
) -> None:
    """`tools/cluster streams` kills many more."""
    with (
        brokers.cluster(streams.BROKER_SETTINGS) as cluster,
        streams.counting(Admin(cluster, toolbox)) as application,
    ):
        application.restart_broker(0)
        application.replace_instance(0)
        application.restart_broker(1)
        application.restart_instance(1)
        application.restart_broker(2)
        audit = application.finish()
    print(audit)
    assert audit.aborted > 0, "no kill undid any counting"
