# shellcheck shell=bash
# A real job: Claude Code takes a prompt, calls one tool and answers, against a mock API on loopback.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

PORT=8080
KEY=sk-ant-made-up-key-0123456789abcdefghij

cd /bench
python3 -c 'import mock_api, signal, socket, sys
api = mock_api.Api(socket.create_server(("127.0.0.1", int(sys.argv[1]))), sys.argv[2])
api.command = "expr 40 + 2"
signal.pause()' $PORT $KEY &
trap 'kill $!' EXIT
sleep 5

# grep fails the run unless the tool's output has been through the API and back.
RUNS=$(((RUNS + 5) / 6)) timed agent --no-phases --warmup 0 --timeout 10m \
	--prepare "tinyvm run --profile none --start warm --cpus 2 --mem 4G /images/boot.img -- true" \
	--profile none --start warm --label warm --versus '--start cold' --label cold \
	--cpus 2 --mem 4G --user agent --host-port $PORT -e "ANTHROPIC_BASE_URL=http://host.internal:$PORT" \
	-e ANTHROPIC_API_KEY=$KEY -e CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 /images/agent.img -- \
	sh -c 'claude -p --dangerously-skip-permissions "Work out the answer." </dev/null | grep -q "printed: 42"'
medians agent exit_ns 'claude -p with one tool call: spawn to exit'
