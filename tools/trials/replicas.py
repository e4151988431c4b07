"""Compares the files of each partition's replicas."""

import hashlib

from clusters import Cluster
from processes import ToolError


def compare_replicas(cluster: Cluster) -> int:
    """Stops the brokers, which trims their files. Each replica ends its segments where it likes."""
    cluster.wait_until_in_sync()
    partitions = cluster.view().partitions
    for node in cluster.running:
        cluster[node].stop()
    for partition in partitions:
        name, contents = f"{partition.topic}-{partition.number}", {}
        for node in partition.replicas:
            files = sorted((cluster[node].data_dir / name).glob("*.log"))
            if not files:
                raise ToolError(f"broker {node} has no segment of {name}")
            data = b"".join(file.read_bytes() for file in files)
            contents[node] = (len(data), hashlib.sha256(data).hexdigest()[:16])
        if len(set(contents.values())) != 1:
            raise ToolError(f"the replicas of {name} differ in (size, digest): {contents}")
    return len(partitions)
