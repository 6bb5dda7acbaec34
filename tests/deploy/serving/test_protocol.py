import numpy as np

from tcfm.core.backend import InferenceRequest, ProcessedObservation
from tcfm.deploy.serving.protocol import decode_request, encode_request, pack, unpack

REQUEST = InferenceRequest(
    ProcessedObservation(np.zeros(1), np.ones(2)),
    np.full(3, 2.0),
    np.full(4, 3.0),
    1,
    np.full(5, 4.0),
    np.ones(3),
    True,
)


def test_encoded_request_has_the_released_keys():
    expected_keys = {"clouds", "state", "noise", "prefix", "prefix_length", "executed", "blocked", "first"}
    assert set(encode_request(REQUEST)) == expected_keys


def test_request_survives_a_round_trip():
    np.testing.assert_equal(decode_request(unpack(pack(encode_request(REQUEST)))), REQUEST)
