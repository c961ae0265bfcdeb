"""Applications: the pods that share a namespace and an id, and so a queue."""

from collections.abc import Callable

from extender.model.pod import Pod
from extender.state.queues.tree import Account, Usage

AppKey = tuple[str, str]


def app_key(pod: Pod) -> AppKey:
    return pod.namespace, pod.app_id


def seniority(pod: Pod) -> tuple[str, bool, str]:
    # Creation times are whole seconds, so among equals a pod that names a queue goes first.
    return pod.created or "~", pod.membership.queue is None, pod.name


def account_of(founder: Pod) -> Account:
    return founder.namespace, founder.membership.queue


class App:
    """Its oldest live pod fixes its queue and user, so that a restart finds the same ones."""

    __slots__ = ("_founder", "_mixed", "account", "tasks")

    def __init__(self, first: Pod) -> None:
        self.tasks: dict[str, Pod] = {}
        self.account = account_of(first)
        self._founder: Pod | None = first
        self._mixed = False  # Its pods have named different queues.

    @property
    def founder(self) -> Pod:
        if self._founder is None:
            self._founder = min(self.tasks.values(), key=seniority)
        return self._founder

    def swap(self, old: Pod | None, new: Pod | None) -> Account:
        """Returns the account that the application should have now."""
        founder = self._founder
        if old is not None:
            del self.tasks[old.uid]
            if founder is old:
                founder = new if new is not None and seniority(new) <= seniority(old) else None
        if new is not None:
            self.tasks[new.uid] = new
            self._mixed = self._mixed or new.membership.queue != self.account[1]
            if founder is not None and seniority(new) < seniority(founder):
                founder = new
        self._founder = founder
        # Looking for the next oldest takes a walk over the tasks, so it waits until it matters.
        return account_of(self.founder) if self._mixed and self.tasks else self.account


class Apps:
    def __init__(self, usage: Usage) -> None:
        self.items: dict[AppKey, App] = {}
        self.on_moved: Callable[[str], None] = lambda uid: None  # It hears of each change of account.
        self._usage = usage

    def swap(self, old: Pod | None, new: Pod | None) -> None:
        old_key, new_key = app_key(old) if old else None, app_key(new) if new else None
        if old_key is not None:
            self._swap_in(old_key, self.items[old_key], old, new if new_key == old_key else None)
        if new is not None and new_key is not None and new_key != old_key:
            app = self.items.get(new_key) or self.items.setdefault(new_key, App(new))
            self._swap_in(new_key, app, None, new)

    def _swap_in(self, key: AppKey, app: App, old: Pod | None, new: Pod | None) -> None:
        self._post(app.account, old, -1)
        self._post(app.account, new, 1)
        account = app.swap(old, new)
        if not app.tasks:
            del self.items[key]
        elif account != app.account:
            for task in app.tasks.values():
                self._post(app.account, task, -1)
                self._post(account, task, 1)
            app.account = account
            for uid in app.tasks:
                self.on_moved(uid)

    def _post(self, account: Account, pod: Pod | None, sign: int) -> None:
        if pod is not None and pod.holds_room:
            self._usage.post(account, pod, sign)
