"""moto, a third party's imitation of AWS, on loopback and checking signatures. scripts/install-moto installs it."""
import json
import urllib.request

import botocore.session

from harness.programs import ROOT
from harness.waiting import accepts_connections, free_port, until

REGION = "us-east-1"
ALLOW_ALL = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}


class Moto:
    """`env` holds the keys of a user who may do anything. client(service) is botocore's, with the same keys."""

    def __init__(self, processes):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.env = {"AWS_ACCESS_KEY_ID": "unchecked", "AWS_SECRET_ACCESS_KEY": "unchecked"}
        processes.start(ROOT / "build/moto/bin/moto_server", "-H", "127.0.0.1", "-p", port, env={
            "DOCKER_HOST": f"unix://{processes.folder}/absent.sock", "AWS_EC2_METADATA_DISABLED": "true",
            "MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION": "true", "MOTO_ENABLE_AMI_VALIDATION": "true"})
        until(lambda: accepts_connections(port), timeout=180)
        self.env = self.add_user("admin", ALLOW_ALL)
        self.control("reset-auth", "0", "text/plain")

    def control(self, path, body, content_type="application/json"):
        request = urllib.request.Request(f"{self.url}/moto-api/{path}", body.encode(), {"Content-Type": content_type})
        urllib.request.urlopen(request).close()

    def client(self, service):
        return botocore.session.get_session().create_client(
            service, REGION, endpoint_url=self.url, aws_access_key_id=self.env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.env["AWS_SECRET_ACCESS_KEY"])

    def add_user(self, name, policy):
        iam = self.client("iam")
        iam.create_user(UserName=name)
        iam.put_user_policy(UserName=name, PolicyName=name, PolicyDocument=json.dumps(policy, separators=",:"))
        keys = iam.create_access_key(UserName=name)["AccessKey"]
        return {"AWS_ACCESS_KEY_ID": keys["AccessKeyId"], "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"]}

    def provider(self, **options):
        return {"type": "aws", "region": REGION, "endpoint": self.url, **options}

    def target(self, **options):
        image = self.client("ec2").describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
        return {"machine_type": "g5.xlarge", "image": image, **options}

    def instances(self, **tags):
        """As botocore describes them."""
        filters = [{"Name": f"tag:{key}", "Values": [value]} for key, value in tags.items()]
        return [instance for reservation in self.client("ec2").describe_instances(Filters=filters)["Reservations"]
                for instance in reservation["Instances"]]
