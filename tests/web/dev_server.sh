#!/bin/sh
# One connection of a development server, for `nc -e` in the guest. Its page shows /tmp/version, and
# is told over a WebSocket to reload when that changes. The requests' heads go to /tmp/requests.

key=''
while read -r name value && [ -n "$value" ]; do
	echo "$name $value" >>/tmp/requests
	[ "$name" != Sec-WebSocket-Key: ] || key=${value%?}
done
version=$(cat /tmp/version)

if [ -z "$key" ]; then
	printf 'HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nSet-Cookie: app=own; Secure; SameSite=None; Partitioned\r\n\r\n'
	echo "<h1>$version</h1><script>
		const socket = new WebSocket('ws://' + location.host + '/reload');
		socket.onopen = () => document.body.append('listening');
		socket.onclose = () => document.body.append('cut off');
		socket.onmessage = () => location.reload();
	</script>"
	exit
fi
accept=$(printf %s "${key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11" | sha1sum | cut -c1-40 | xxd -r -p | base64)
printf 'HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n' "$accept"
while [ "$(cat /tmp/version)" = "$version" ]; do sleep 2; done
printf '\201\006reload'
cat >/dev/null
