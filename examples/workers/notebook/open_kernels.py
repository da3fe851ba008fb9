#!/usr/bin/env python3
"""Prints how many kernels the Jupyter server at $NOTEBOOK_URL has open."""
import json
import os
import urllib.request

request = urllib.request.Request(f"{os.environ['NOTEBOOK_URL']}/api/kernels",
                                 headers={"Authorization": f"token {os.environ['JUPYTER_TOKEN']}"})
without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
with without_proxy.open(request, timeout=10) as reply:
    print(len(json.load(reply)))
