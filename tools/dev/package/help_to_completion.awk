# Copies completion.bash, with a table from what help.sh prints in place of its line "# @TABLE@".

FILENAME ~ /\.bash$/ {
	if (/# @TABLE@/)
		printf "%s", table
	else
		print
	next
}

/^Usage: / && usages++ {
	command = $3
	# A member of a group, such as "image ls", is "image/ls".
	if ($4 ~ /^[a-z]+$/) {
		table = table sprintf("\t\t['%s']='COMMAND'\n", command)
		command = command "/" $4
		$4 = ""
		$0 = $0
	}
	operand = $4 == "[OPTIONS]" ? $5 : $4
	gsub(/[][.]/, "", operand)
	table = table sprintf("\t\t['%s']='%s'\n", command, operand)
}

usages > 1 && /^ +-/ {
	sub(/^ +/, "")
	sub(/  .*|\[=FILE\].*/, "")
	gsub(/[,\047]/, "")
	for (i = 1; i <= NF && $i ~ /^-/; i++)
		table = table sprintf("\t\t['%s %s']='%s'\n", command, $i, $NF ~ /^-/ ? "" : $NF)
}
