# Turns tinyvm.h into the parts DESCRIPTION, from its first comment, and DECLARATIONS.

!described {
	described = /\*\//
	sub(/^(\/\*| \*\/| \* ?)/, "")
	if (/^[A-Z][a-z]+\. |^Time-outs/ || (!NF && paragraphs++ == 1))
		add("DESCRIPTION", ".PP")
	if (NF)
		add("DESCRIPTION", prose($0))
	next
}

/^#|^extern "C"|^}$/ {
	next
}

/^\/\* ---- / {
	gsub(/^\/\* ---- | ---- \*\/$/, "")
	title = $0
	sub(/[:.].*/, "", title)
	add("DECLARATIONS", ".fi\n.SS " title (title == $0 ? "" : "\n" prose($0) "\n.PP") "\n.nf")
	started = 0
	next
}

!NF {
	gap = started
	next
}

{
	gsub(/\t/, "    ")
	add("DECLARATIONS", (gap ? ".sp\n" : "") escape($0))
	started = 1
	gap = 0
}
