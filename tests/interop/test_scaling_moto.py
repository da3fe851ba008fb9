"""The daemon against moto, which checks every signature and boots no guests."""
from harness.waiting import until


def test_an_ec2_pool_goes_from_zero_to_three_to_zero_with_an_sqs_queue(system, moto):
    def states():
        return [each["State"]["Name"] for each in moto.instances(**{"gpuscale-pool": "render"})]

    sqs = moto.client("sqs")
    url = sqs.create_queue(QueueName="render", Attributes={"VisibilityTimeout": "3600"})["QueueUrl"]
    system.env.update(moto.env)
    system.configure_on(moto, name="render", demand={"type": "sqs", "provider": "cloud", "queues": [url]},
                        listeners=False, startup_script="exec /opt/app/consume", top={"cluster": "scaling"})
    system.start()
    system.await_passes()
    assert not states()

    for _ in range(3):
        sqs.send_message(QueueUrl=url, MessageBody="frame")
    until(lambda: len(system.machines("ready")) == 3)
    assert states() == ["running"] * 3

    *early, last = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=3)["Messages"]
    for message in early:
        sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
    until(lambda: system.pool("render")["running"] == 1)
    system.await_passes(5)
    assert states() == ["running"] * 3

    sqs.delete_message(QueueUrl=url, ReceiptHandle=last["ReceiptHandle"])
    until(lambda: not system.machines())
    assert states() == ["terminated"] * 3
