#!/bin/sh
# generic_client.sh URL VERB: the program through which the exec provider reaches the Generic stand-in.
exec curl --disable --silent --show-error --fail --noproxy '*' --header Expect: --data-binary @- "$1/$2"
