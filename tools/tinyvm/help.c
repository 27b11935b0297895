/* --help, from the tables of subcommands and options. */
#include "tools/tinyvm/cli.h"

#define HELP_COLUMN 30

void help_overview(FILE *out)
{
	fputs("Usage: tinyvm COMMAND [OPTIONS] ...\n\n"
	      "Runs commands in KVM microVMs, without root and without a daemon.\n\n",
	      out);
	for (size_t i = 0; subcommand_at(i); i++)
		fprintf(out, "  %-9s %s\n", subcommand_at(i)->name, subcommand_at(i)->summary);
	fputs("\nTry `tinyvm run busybox -- uname -a`. `tinyvm COMMAND --help` lists a command's options.\n",
	      out);
}

void help_subcommand(const struct subcommand *subcommand)
{
	tinyvm_option option;

	printf("Usage: tinyvm %s%s%s\n\n%s.\n", subcommand->name, *subcommand->usage ? " " : "",
	       subcommand->usage, subcommand->summary);
	for (size_t i = 0; args_option_at(subcommand, i, &option); i++) {
		fputs(i ? "" : "\n", stdout);
		int width = option.letter ? printf("  -%c, --%s", option.letter, option.name)
					  : printf("      --%s", option.name);

		if (option.argument)
			width += printf(option.flags & TINYVM_VALUE_OPTIONAL ? "[=%s]" : " %s",
					option.argument);
		printf("%*s%s", MAX(HELP_COLUMN - width, 0) + 2, "", option.help);
		if (option.fallback)
			printf(" (default: %s)", option.fallback);
		if (option.alias)
			printf(" (also --%s)", option.alias);
		puts(option.flags & TINYVM_REPEATABLE ? " (repeatable)" : "");
	}
}

void help_group(const struct subcommand *group)
{
	for (const struct subcommand *member = group->members; member->name; member++) {
		fputs(member == group->members ? "" : "\n", stdout);
		help_subcommand(member);
	}
}
