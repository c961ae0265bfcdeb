"""Applications: the pods that share a namespace and an id, and so a queue."""

from collections.abc import Callable, Iterable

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
        self._items: dict[AppKey, App] = {}
        self._put_off: dict[str, tuple[Pod | None, Pod | None]] = {}  # by UID: as counted, and as it is now
        self.on_moved: Callable[[str], None] = lambda uid: None  # It hears of each change of account.
        self._usage = usage

    @property
    def items(self) -> dict[AppKey, App]:
        self._catch_up()
        return self._items

    @property
    def usage(self) -> Usage:
        """By bound and nominated pods."""
        self._catch_up()
        return self._usage

    def swap(self, old: Pod | None, new: Pod | None) -> None:
        self._catch_up()
        for uid in self._swap(old, new):
            self.on_moved(uid)

    def swap_later(self, uid: str, old: Pod | None, new: Pod | None) -> None:
        """The work waits for the next reader, and a change that is taken back by then costs nothing.

        `on_moved` does not hear of it.
        """
        if earlier := self._put_off.pop(uid, None):
            old = earlier[0]
        if old is not new:
            self._put_off[uid] = old, new

    def _catch_up(self) -> None:
        while self._put_off:
            self._swap(*self._put_off.popitem()[1])

    def _swap(self, old: Pod | None, new: Pod | None) -> list[str]:
        """Returns the UIDs of the pods whose account has changed."""
        moved: list[str] = []
        old_key, new_key = app_key(old) if old else None, app_key(new) if new else None
        if old_key is not None:
            moved += self._swap_in(old_key, self._items[old_key], old, new if new_key == old_key else None)
        if new is not None and new_key is not None and new_key != old_key:
            app = self._items.get(new_key) or self._items.setdefault(new_key, App(new))
            moved += self._swap_in(new_key, app, None, new)
        return moved

    def _swap_in(self, key: AppKey, app: App, old: Pod | None, new: Pod | None) -> Iterable[str]:
        self._post(app.account, old, -1)
        self._post(app.account, new, 1)
        account = app.swap(old, new)
        if not app.tasks:
            del self._items[key]
        elif account != app.account:
            for task in app.tasks.values():
                self._post(app.account, task, -1)
                self._post(account, task, 1)
            app.account = account
            return app.tasks
        return ()

    def _post(self, account: Account, pod: Pod | None, sign: int) -> None:
        if pod is not None and pod.holds_room:
            self._usage.post(account, pod, sign)
