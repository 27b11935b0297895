# Turns what help.sh prints into the parts SYNOPSIS, OPTIONS and COMMANDS of a manual page.

/^Usage: / {
	sub(/^Usage: /, "")
	into = usages++ ? "COMMANDS" : "OPTIONS"
	if (usages > 1)
		add(into, ".SS \"" escape($0) "\"")
	else
		add("SYNOPSIS", "\\fB" escape($1) "\\fR" escape(substr($0, length($1) + 1)))
	next
}

# An option's names and argument end at the first two spaces.
/^ +-/ {
	sub(/^ +/, "")
	gap = index($0, "  ")
	add(into, ".TP\n\\fB" escape(substr($0, 1, gap - 1)) "\\fR")
	$0 = substr($0, gap)
	sub(/^ +/, "")
	add(into, prose($0))
	next
}

usages > 1 {
	add(into, !NF ? ".PP" : (/^ / ? ".br\n" : "") prose($0))
}
