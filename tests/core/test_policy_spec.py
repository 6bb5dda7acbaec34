import json
from dataclasses import replace

import pytest

from tcfm.core.errors import TcfmError
from tcfm.core.policy_spec import POLICY_SPEC_KEY, Chunking, CloudSettings, PolicySpec
from tcfm.datasets.preparation import prepare_training_data


@pytest.fixture(scope="module")
def policy_spec(reach_dataset):
    clouds = CloudSettings(points=16, color=False, wrist_radius=0.22, table_margin=0.004, background=True)
    chunking = Chunking(history=1, horizon=8, execute=2, max_prefix=4)
    return prepare_training_data(reach_dataset, clouds, chunking)[0]


@pytest.fixture
def stored_fields(policy_spec):
    return json.loads(policy_spec.to_json())


def decode_policy_spec(stored_fields):
    return PolicySpec.from_metadata({POLICY_SPEC_KEY: json.dumps(stored_fields)}, "checkpoint")


def test_policy_spec_round_trips_through_json(policy_spec, stored_fields):
    assert policy_spec.background is not None
    assert decode_policy_spec(stored_fields) == policy_spec


def test_newer_format_version_raises_with_upgrade_advice(stored_fields):
    with pytest.raises(TcfmError, match=r"version 99.*Upgrade"):
        decode_policy_spec(stored_fields | {"version": 99})


def test_malformed_field_is_reported_as_damage(stored_fields):
    with pytest.raises(TcfmError, match=r"damaged.*clouds"):
        decode_policy_spec(stored_fields | {"clouds": 7})


@pytest.mark.parametrize("version", [1, 2, 3])
def test_earlier_version_is_upgraded_with_its_own_preprocessing(stored_fields, version):
    legacy_clouds = {"points": 16, "color": False, "wrist_radius": 0.22, "table_margin": 0.004, "background": True}
    upgraded_spec = decode_policy_spec(stored_fields | {"version": version, "clouds": legacy_clouds})
    assert upgraded_spec.clouds == CloudSettings(
        **legacy_clouds,
        despeckle=False,
        persistent_background=False,
        background_weight=0.35,
        min_pixels=76_800,
        min_pixels_per_point=64,
    )


def test_default_sampling_settings_are_written_as_version_3(stored_fields):
    assert stored_fields["version"] == 3


@pytest.mark.parametrize("changes", [{"background_weight": 0.5}, {"min_pixels": 1000}, {"min_pixels_per_point": 8}])
def test_changed_sampling_settings_round_trip_as_version_4(policy_spec, changes):
    changed_spec = replace(policy_spec, clouds=replace(policy_spec.clouds, **changes))
    stored_fields = json.loads(changed_spec.to_json())
    assert stored_fields["version"] == 4
    assert decode_policy_spec(stored_fields) == changed_spec


@pytest.mark.parametrize("name", ["background_weight", "min_pixels", "min_pixels_per_point"])
def test_sampling_setting_of_zero_is_rejected(policy_spec, name):
    with pytest.raises(TcfmError, match=f"clouds.{name} must be from"):
        replace(policy_spec.clouds, **{name: 0})


@pytest.mark.parametrize(
    "expected_message", ["kind is absolute, not delta", "view 'fixed': color", "view 'wrist' is missing"]
)
def test_require_fit_names_every_difference(policy_spec, expected_message):
    fixed_view, _ = policy_spec.observation.views
    observation_spec = replace(policy_spec.observation, views=(replace(fixed_view, color=False),))
    action_spec = replace(policy_spec.action, kind="absolute")
    with pytest.raises(TcfmError, match=expected_message):
        policy_spec.require_fit(observation_spec, action_spec, "the cell")
