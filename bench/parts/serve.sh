# shellcheck shell=bash
# What `tinyvm serve` adds to the library's times, and the memory that it takes.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

PORT=49980
export TINYVM_API_KEY=e2b_0123456789abcdef

# ask PATH CURL_OPTION...
ask() { curl -fsS -H "X-API-Key: $TINYVM_API_KEY" "http://127.0.0.1:$PORT$1" "${@:2}"; }

create() { ask /sandboxes -d '{"templateID": "base", "timeout": 3600}'; }

# server_memory MEASURE SUBJECT
server_memory() {
	figure "$1" "$2" "$(awk '{ mib[$1] = $2 / 1024 } END {
		printf "%.1f MiB resident, of which %.1f anonymous; peak %.1f", mib["VmRSS:"], mib["RssAnon:"], mib["VmHWM:"] }' \
		"/proc/$server/status")"
}

measure_times() {
	local times create_us served_create_us command_us served_command_us
	times=$(serve $PORT /tmp/serve.ini /images/boot.img)
	read -r create_us served_create_us command_us served_command_us <<<"$times"
	figure 'A create (target: the server adds 2 ms)' libtinyvm "$create_us us"
	figure 'A create (target: the server adds 2 ms)' 'tinyvm serve' "$served_create_us us"
	figure 'A command (target: the server adds 1 ms)' libtinyvm "$command_us us"
	figure 'A command (target: the server adds 1 ms)' 'tinyvm serve' "$served_command_us us"
}

measure_transfers() {
	local made headers mib size
	made=$(create)
	headers=(-H "E2b-Sandbox-Id: $(jq -r .sandboxID <<<"$made")" -H "X-Access-Token: $(jq -r .envdAccessToken <<<"$made")")
	for mib in 1 1024; do
		truncate -s ${mib}M /tmp/upload
		ask '/files?path=/large' "${headers[@]}" -F file=@/tmp/upload -o /dev/null
		size=$(ask '/files?path=/large' "${headers[@]}" -o /dev/null -w '%{size_download}')
		((size == mib << 20))
		server_memory "The server's memory after an upload and a download (target: constant)" "$mib MiB"
	done
	ask "/sandboxes/$(jq -r .sandboxID <<<"$made")" -X DELETE
}

measure_idle() {
	local id
	for _ in {1..100}; do create; done | jq -r .sandboxID >/tmp/ids
	server_memory "The server's memory with idle sandboxes (target: 10 MiB)" "$(wc -l </tmp/ids) sandboxes"
	while read -r id; do ask "/sandboxes/$id" -X DELETE; done </tmp/ids
}

printf '[sandbox]\nmem = 128M\nstart = warm\ndisk-size = 2G\n' >/tmp/serve.ini
tinyvm serve --listen 127.0.0.1:$PORT --template /images/boot.img --config /tmp/serve.ini --max-memory 16384 &>/tmp/serve.log &
server=$!
trap 'kill $server' EXIT
ask /healthz --retry 10 --retry-connrefused -o /dev/null 2>/dev/null
measure_times
measure_transfers
measure_idle
