"""The `[costs]` section of logisched.toml: what an hour of each resource costs."""

from typing import Annotated

from pydantic import Field

from logisched.model.base import Settings

Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Rates(Settings):
    """Money per allocated hour. A rate that is not set is taken from a wider scope."""

    gpu_hour: Rate | None = None
    cpu_hour: Rate | None = None
    memory_gib_hour: Rate | None = None
    node_hour: Rate | None = None


class Costs(Rates):
    """The site's rates. A GPU type's beat a partition's, which beat a cluster's, then these."""

    currency: str = Field(default="USD", min_length=1, max_length=8)
    clusters: dict[str, Rates] = Field(default_factory=dict)
    partitions: dict[str, Rates] = Field(default_factory=dict)
    gpu_types: dict[str, Rates] = Field(default_factory=dict)

    def rates(
        self, cluster: str | None = None, partition: str | None = None, gpu_type: str | None = None
    ) -> Rates:
        """The rates that hold for a job that runs there."""
        widest_first = (
            self,
            self.clusters.get(cluster or ""),
            self.partitions.get(partition or ""),
            self.gpu_types.get(gpu_type or ""),
        )
        stated = {
            name: rate
            for scope in widest_first
            for name in Rates.model_fields
            if (rate := getattr(scope, name, None)) is not None
        }
        return Rates(**stated)
