# Completes tinyvm's commands, options, sandboxes, images and files in bash.

# Adds the words on stdin that start with $current. Unlike compgen -W, it expands nothing.
_tinyvm_offer() {
	local word
	while IFS= read -r word; do
		[[ $word != "$current"* ]] || COMPREPLY+=("$word")
	done
}

_tinyvm() {
	# For "COMMAND" its first operand, and for "COMMAND OPTION" the option's argument.
	local -A takes=(
		# @TABLE@
	)
	local current=${COMP_WORDS[COMP_CWORD]} command=${COMP_WORDS[1]} word wanted='' operands=0 first=2
	COMPREPLY=()
	compopt +o default 2>/dev/null
	if ((COMP_CWORD == 1)) || [[ $command == help ]]; then
		_tinyvm_offer < <(printf '%s\n' "${!takes[@]}" help --help --version | grep -v '[ /]')
		return
	fi
	[[ $command ]] || return 0
	if [[ ${takes[$command]-} == COMMAND ]]; then
		if ((COMP_CWORD == 2)); then
			_tinyvm_offer < <(printf '%s\n' "${!takes[@]}" | sed -n "s|^$command/\([a-z]*\)$|\1|p")
			return
		fi
		command+=/${COMP_WORDS[2]} first=3
	fi
	for word in "${COMP_WORDS[@]:first:COMP_CWORD-first}"; do
		case $word in
		--) return ;;
		# bash splits a word at these, and what follows belongs to the same value.
		= | :) wanted=${wanted:-FILE} ;;
		-*) wanted=${takes["$command $word"]-} ;;
		*) [[ $wanted ]] && wanted='' || operands=$((operands + 1)) ;;
		esac
	done
	if [[ ! $wanted && $current == -* ]]; then
		_tinyvm_offer < <(printf '%s\n' "${!takes[@]}" | _tinyvm_options "$command")
		return
	fi
	case ${wanted:-operand ${takes[$command]-}} in
	'operand NAME') _tinyvm_offer < <("$1" ls -q 2>/dev/null) ;;
	'operand SOURCE')
		_tinyvm_offer < <("$1" ls -q 2>/dev/null | sed 's/$/:/')
		((${#COMPREPLY[@]})) && compopt -o nospace 2>/dev/null
		;;&
	'operand IMAGE') [[ ! $current ]] || ((operands)) || _tinyvm_offer < <("$1" image ls -q 2>/dev/null) ;;&
	*FILE* | DIR | *IMAGE | *SOURCE) compopt -o default 2>/dev/null ;;
	esac
	return 0
}

_tinyvm_options() {
	awk -v command="$1" '$1 == command && $2 ~ /^--/ { print $2 } END { print "--help" }'
}

complete -F _tinyvm tinyvm
