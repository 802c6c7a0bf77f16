from executor.model.errors import AttemptError, ErrorKind
from executor.supervisor.attempts import Registry


class Faulty:
    asked = 0

    def terminate(self, reason):
        self.asked += 1
        raise OSError("cannot")


def test_shutdown_is_sticky_asks_each_once_and_belongs_to_one_registry():
    registry = Registry()
    first, second, gone, late, elsewhere = members = [Faulty() for _ in range(5)]
    registry.register("first", first)
    registry.register("second", second)
    registry.register("gone", gone)
    registry.deregister("gone")
    registry.shut_down(AttemptError(ErrorKind.SHUTDOWN))
    registry.register("late", late)
    registry.shut_down(AttemptError(ErrorKind.SHUTDOWN))
    Registry().register("elsewhere", elsewhere)
    assert [member.asked for member in members] == [1, 1, 0, 1, 0]
