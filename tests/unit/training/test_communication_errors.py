import pytest

from tkgdist.training.distributed import DistributedContext

GLOO_MESSAGE = "[../third_party/gloo/gloo/transport/tcp/pair.cc:598] Connection closed by peer"


@pytest.mark.parametrize(
    "error, world_size, expected",
    [
        (RuntimeError(GLOO_MESSAGE), 2, True),
        (RuntimeError("NCCL communicator was aborted on rank 1."), 2, True),
        (RuntimeError(GLOO_MESSAGE), 1, False),
        (KeyError("Igloolik"), 2, False),
        (RuntimeError("No embedding for Igloolik or NCCL Ltd"), 2, False),
        (ConnectionResetError("connection reset by my database"), 2, False),
    ],
)
def test_only_process_group_errors_are_communication_errors(error, world_size, expected):
    with pytest.raises(type(error)) as exception_info:
        raise error
    context = DistributedContext(world_size=world_size)
    assert context.is_communication_error(exception_info.value) == expected
