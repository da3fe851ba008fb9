#!/usr/bin/env python3
"""An exec provider for one machine under a desk: Wake-on-LAN starts it, and SSH suspends it. See docs/exec.md."""
import argparse
import json
import socket
import subprocess


def is_awake(desk: argparse.Namespace) -> bool:
    address = socket.gethostbyname(desk.host)  # outside the try: a name that does not resolve proves nothing
    try:
        socket.create_connection((address, desk.ssh_port), timeout=5).close()
    except OSError:
        return False
    return True


def wake(desk: argparse.Namespace) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        sender.sendto(b"\xff" * 6 + desk.mac * 16, (desk.broadcast, desk.wake_port))


def suspend(desk: argparse.Namespace) -> None:
    subprocess.run(["ssh", "-o", "BatchMode=yes", "-p", str(desk.ssh_port), "--", desk.host,
                    "sudo -n systemctl suspend"], stdout=subprocess.DEVNULL, check=True)


def answer(desk: argparse.Namespace) -> dict[str, object]:
    if desk.verb == "list":
        state = "running" if is_awake(desk) else "stopped"
        return {"machines": [{"id": desk.name, "name": desk.name, "state": state, "address": desk.host}]}
    if desk.verb == "start":
        wake(desk)
    elif desk.verb != "stop":
        return {"error": "unsupported", "message": f'it is only woken and suspended: set instances = ["{desk.name}"]'}
    elif is_awake(desk):
        suspend(desk)
    return {}


def mac_address(text: str) -> bytes:
    address = bytes.fromhex(text.replace(":", "").replace("-", ""))
    if len(address) != 6:
        raise ValueError(text)
    return address


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", default="desk", help="what the target's `instances` calls it")
    parser.add_argument("--host", required=True)
    parser.add_argument("--mac", required=True, type=mac_address)
    parser.add_argument("--ssh-port", type=int, default=22)
    parser.add_argument("--broadcast", default="255.255.255.255", help="where the wake-up packet is sent")
    parser.add_argument("--wake-port", type=int, default=9)
    parser.add_argument("verb")
    print(json.dumps(answer(parser.parse_args())))


if __name__ == "__main__":
    main()
