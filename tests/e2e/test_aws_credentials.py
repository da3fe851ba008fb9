"""Where the AWS providers find their keys, and how they renew them."""
import json
import math
import shlex

import pytest

from clouds import base
from clouds.aws import Ec2
from clouds.aws_account import ROLE, refuse
from harness.provider_driver import ProviderDriver, refusal
from harness.waiting import until


@pytest.fixture
def ec2(tmp_path):
    with Ec2(tmp_path) as cloud:
        yield cloud


@pytest.fixture
def drive(ec2, processes, tmp_path):
    """`config` and `keys` are the texts of the two files in ~/.aws."""
    def start(env=None, config="", keys="", **provider):
        (tmp_path / ".aws").mkdir(exist_ok=True)
        (tmp_path / ".aws/config").write_bytes(config.encode())
        (tmp_path / ".aws/credentials").write_bytes(keys.encode())
        return ProviderDriver(processes, ec2.provider(**provider), [ec2.target()], env={
            "HOME": tmp_path, "AWS_CONFIG_FILE": "", "AWS_SHARED_CREDENTIALS_FILE": "",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": ec2.url, **(env or {})})
    return start


def signer(ec2, driver):
    """The keys with which a listing is signed."""
    driver.list()
    return ec2.calls(ec2.LIST)[-1].keys


def container(ec2):
    return {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{ec2.url}/container",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN": ec2.container_token}


def test_the_environment_comes_first_unless_the_provider_names_a_profile(ec2, drive):
    exported, default, work = ec2.issue_keys(temporary=True), ec2.issue_keys(), ec2.issue_keys(temporary=True)
    keys = default.profile() + work.profile("work")

    assert signer(ec2, drive(exported.env, keys=keys)) == exported
    assert signer(ec2, drive(exported.env, keys=keys, profile="work")) == work
    assert signer(ec2, drive({"AWS_PROFILE": "work"}, keys=keys)) == work
    assert signer(ec2, drive(container(ec2), keys=keys)) == default


def test_files_are_read_as_people_save_them(ec2, drive):
    keys, name = ec2.issue_keys(), "AdministratorAccess-123456789012-for-the-machine-learning-team"
    config = (f"\ufeff[profile  {name} ] ; ours\r\n# aws_access_key_id = old\r\nAWS_ACCESS_KEY_ID={keys.id}  \r\n"
              f"s3 =\r\n  max_bandwidth = 1MB/s\r\naws_secret_access_key\t= {keys.secret}")

    assert signer(ec2, drive(config=config, profile=name)) == keys


def test_roles_are_assumed_in_a_chain_and_their_keys_are_kept(ec2, drive):
    keys = ec2.issue_keys()
    driver = drive(keys=keys.profile("base"), config=(
        f"[default]\nrole_arn = {ROLE}-second\nsource_profile = hop\nexternal_id = acme\nduration_seconds = 900\n"
        f"[profile hop]\nrole_arn = {ROLE}-first\nsource_profile = base\n"))

    assert signer(ec2, driver) == signer(ec2, driver) != keys
    first, second = ec2.calls("AssumeRole")
    assert first.keys == keys and second.keys.token
    assert second.fields == {"RoleArn": f"{ROLE}-second", "RoleSessionName": "gpuscale", "ExternalId": "acme",
                             "DurationSeconds": "900"}


def test_a_web_identity_token_is_read_again_for_each_renewal(ec2, drive, tmp_path):
    (tmp_path / "token").write_text(ec2.web_identity_token + "\n")
    driver = drive({"AWS_WEB_IDENTITY_TOKEN_FILE": tmp_path / "token", "AWS_ROLE_ARN": ROLE})
    first = signer(ec2, driver)

    ec2.web_identity_token = "rotated"
    (tmp_path / "token").write_text("rotated")
    ec2.expire_keys()
    assert signer(ec2, driver) != first


def test_a_credential_process_runs_without_a_shell(ec2, drive, tmp_path):
    keys, path = ec2.issue_keys(temporary=True), tmp_path / "my $keys; here"
    path.write_text(json.dumps({"Version": 1, **keys.document("SessionToken")}))

    assert signer(ec2, drive(config=f"[default]\ncredential_process = cat {shlex.quote(str(path))}\n")) == keys


def test_the_instance_s_role_is_used_only_on_request(ec2, drive):
    assert 'credentials = "instance"' in refusal(drive().list).message
    borrowing = drive(config=f"[default]\nrole_arn = {ROLE}\ncredential_source = Ec2InstanceMetadata\n")
    assert refusal(borrowing.list).error == "denied"
    assert ec2.requests == []

    assert signer(ec2, drive(credentials="instance")).token


def test_keys_are_renewed_without_waiting_for_a_refusal(ec2, drive):
    ec2.key_life = 2
    driver = drive(container(ec2))
    ec2.inject(ec2.LIST, base.respond(200, "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>"),
               times=math.inf)  # so that no refusal prompts it

    until(lambda: driver.list() == [] and len(ec2.calls("Metadata")) > 1)


def test_a_create_is_not_in_doubt_when_the_keys_could_not_be_had(ec2, drive):
    driver = drive(container(ec2))
    ec2.inject("Metadata", base.lose_request, times=math.inf)

    assert refusal(driver.create, "gpu-1").error == "unreachable"
    assert ec2.calls(ec2.CREATE) == []


def test_a_replaced_credentials_file_needs_no_restart(ec2, processes):
    ec2.use_credentials_file()
    driver = ProviderDriver(processes, ec2.provider(), [ec2.target()], env=ec2.env)
    machine = driver.create("gpu-1")
    ec2.expire_keys()

    refused = refusal(driver.destroy, machine)
    assert refused.error == "denied" and "renew the credentials from profile default" in refused.message
    ec2.use_credentials_file()
    driver.destroy(machine)
    assert ec2.billing() == []


@pytest.mark.parametrize("profile, advice", [
    ("[profile other]", "neither the AWS config file nor"),
    ("[profile work]\naws_access_key_id = AKIA", "secret access key is missing"),
    ("[profile work]\nsso_session = acme", "export-credentials --profile work"),
    (f"[profile work]\nrole_arn = {ROLE}\nsource_profile = work", "circle"),
    (f"[profile work]\nrole_arn = {ROLE}\nmfa_serial = phone", "mfa_serial"),
    ("[profile work]\ncredential_process = false", "exited with status 1"),
    ("[profile work]\ncredential_process = echo hunter2", '"Version": 1'),
    ("[profile work]\ncredential_process = echo 'hunter2", "not closed")])
def test_a_broken_profile_is_explained_and_no_other_identity_is_tried(ec2, drive, profile, advice):
    refused = refusal(drive({**container(ec2), "AWS_PROFILE": "work"}, config=profile).list)

    assert refused.error == "denied" and advice in refused.message and "hunter2" not in refused.message
    assert ec2.requests == []


def test_a_container_s_token_goes_in_the_clear_only_to_an_address_known_to_be_local(ec2, drive):
    url = ec2.url.replace("//", "//localhost:1@") + "/container"

    assert "https" in refusal(drive({**container(ec2), "AWS_CONTAINER_CREDENTIALS_FULL_URI": url}).list).message
    assert ec2.requests == []


def test_a_session_token_that_aws_quotes_back_is_not_repeated(ec2, drive):
    keys = ec2.issue_keys(temporary=True)
    wrong = drive({**keys.env, "AWS_SECRET_ACCESS_KEY": "mistyped"})
    mismatch = refusal(wrong.list).message
    ec2.inject(ec2.LIST, refuse("AuthFailure", 401, f"Bad token {keys.token}"))

    assert "SignatureDoesNotMatch" in mismatch and "session/" not in mismatch + refusal(wrong.list).message


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_EC2"])
def test_the_endpoint_can_come_from_the_environment(ec2, drive, variable):
    assert drive({**ec2.env, variable: ec2.url + "/"}, endpoint=None).list() == []
    assert len(ec2.requests) == 1
