"""Jobs and CronJobs. One that has no pods is explained by its template."""

from extender.model.decoding import Shape
from extender.model.shapes import ApiObject, PodTemplate


class JobSpec(Shape):
    parallelism: int | None = None
    completion_mode: str | None = None
    manual_selector: bool | None = None
    template: PodTemplate = PodTemplate()


class Job(ApiObject):
    spec: JobSpec = JobSpec()


class JobTemplate(Shape):
    spec: JobSpec = JobSpec()


class CronJobSpec(Shape):
    job_template: JobTemplate = JobTemplate()


class CronJob(ApiObject):
    spec: CronJobSpec = CronJobSpec()
