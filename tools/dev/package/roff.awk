# What the manual generators share. Their last input is a template, in which a line @NAME@ stands
# for what they have gathered in part[NAME].

function escape(text,    out, i, c) {
	for (i = 1; i <= length(text); i++) {
		c = substr(text, i, 1)
		out = out (c == "\\" ? "\\e" : c == "-" ? "\\-" : c == "'" ? "\\(aq" : c == "`" ? "\\(ga" : c)
	}
	return out ~ /^\./ ? "\\&" out : out
}

# Running text, in which `code` is bold.
function prose(text,    pieces, count, i, out) {
	count = split(text, pieces, "`")
	for (i = 1; i <= count; i++)
		out = out (i % 2 ? escape(pieces[i]) : "\\fB" escape(pieces[i]) "\\fR")
	return out
}

function add(name, line) {
	part[name] = part[name] line "\n"
}

FILENAME ~ /\.in$/ {
	sub(/@VERSION@/, version)
	if (/^@[A-Z]+@$/)
		printf "%s", part[substr($0, 2, length($0) - 2)]
	else
		print
	next
}
