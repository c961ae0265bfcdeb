"""The objects that the API server's admission plugins read, and what admission made of a manifest's pod."""

from extender.model.constraints import Toleration
from extender.model.decoding import Record, Shape
from extender.model.shapes import ApiObject, Int32, ResourceList
from extender.model.unchecked import Unchecked


class LimitRangeItem(Shape):
    type: str = ""
    min: ResourceList = None
    max: ResourceList = None
    default: ResourceList = None
    default_request: ResourceList = None
    max_limit_request_ratio: ResourceList = None


class LimitRangeSpec(Shape):
    limits: tuple[LimitRangeItem, ...] | None = None


class LimitRange(ApiObject):
    spec: LimitRangeSpec = LimitRangeSpec()


class QuotaScope(Shape):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] | None = None


class ScopeSelector(Shape):
    match_expressions: tuple[QuotaScope, ...] | None = None


class QuotaSpec(Shape):
    hard: ResourceList = None
    scopes: tuple[str, ...] | None = None
    scope_selector: ScopeSelector | None = None


class QuotaStatus(Shape):
    used: ResourceList = None


class ResourceQuota(ApiObject):
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()


class Overhead(Shape):
    pod_fixed: ResourceList = None


class Scheduling(Shape):
    node_selector: dict[str, str] | None = None
    tolerations: tuple[Toleration, ...] | None = None


class RuntimeClass(ApiObject):
    overhead: Overhead = Overhead()
    scheduling: Scheduling = Scheduling()


class PriorityClass(ApiObject):
    value: Int32 = 0
    global_default: bool = False
    preemption_policy: str | None = None


class QuotaCharge(Record):
    """What one replica takes from one entry of a ResourceQuota."""

    quota: str
    entry: str  # such as requests.cpu
    resource: str
    amount: int
    room: int  # This was left when the cluster was read.
    holders: tuple[tuple[str, int], ...]  # These stored pods, by UID, give their amounts back when they go.
    lasting: int = 0  # This much of the amount stays taken while a pod outlasts its grace period.


class ApiAdmission(Record):
    refusals: tuple[str, ...] = ()  # The API server would not create the pod, for these reasons.
    notes: tuple[str, ...] = ()
    charges: tuple[QuotaCharge, ...] = ()
    not_in_snapshot: tuple[str, ...] = ()  # The cluster may have none of these, or kubectl was not asked.
    depends_on: tuple[str, ...] = ()  # Objects of these kinds could change or refuse the pod.
    doubt: Unchecked | None = None  # Berth can't tell whether it passes Pod Security.
