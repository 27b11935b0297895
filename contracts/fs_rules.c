/* Compiles hide and protect patterns, and runs them over paths. */
#include "contracts/fs_rules.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "contracts/fs_fold.h"

static const struct {
	enum fs_rule_kind kind;
	const char *pattern;
} defaults[] = {
	{FS_GUARD, ".mcp.json"},
	{FS_GUARD, ".claude/settings*.json"},
	{FS_GUARD, ".vscode"},
	{FS_GUARD_PROJECT, ".claude/skills"},
	{FS_GUARD_PROJECT, ".claude/agents"},
	{FS_GUARD_PROJECT, ".claude/commands"},
	{FS_GUARD_PROJECT, ".claude/hooks"},
	{FS_GUARD_PROJECT, ".agents/skills"},
	{FS_GUARD_PROJECT, ".codex"},
	{FS_GUARD_PROJECT, ".gemini"},
	{FS_GUARD_PROJECT, ".opencode"},
	{FS_GUARD_PROJECT, "opencode.json*"},
	{FS_GUARD_PROJECT, ".github/hooks"},
	{FS_GUARD_PROJECT, ".husky"},
	/* Packages ship these by accident, and installing one must not fail. */
	{FS_UNPROTECT, "node_modules/**/.*"},
	/* The entry itself, file or directory, but not all that a directory holds. */
	{FS_GUARD_ENTRY, ".git"},
	{FS_UNPROTECT, ".git/*"},
	{FS_GUARD, ".git/hooks"},
	{FS_GUARD, ".git/config"},
	{FS_GUARD_PROJECT, ".git/config.lock"},
	{FS_GUARD, ".git/config.worktree"},
	{FS_GUARD, ".git/commondir"},
	{FS_GUARD, ".git/.git"},
	/* The host's git would prune the half of a guest's worktree that it could see. */
	{FS_GUARD_PROJECT, ".git/worktrees/*"},
	{FS_UNPROTECT, ".git/worktrees/*/*"},
	{FS_GUARD, ".git/worktrees/*/hooks"},
	{FS_GUARD, ".git/worktrees/*/config"},
	{FS_GUARD, ".git/worktrees/*/config.worktree"},
	{FS_GUARD, ".git/worktrees/*/commondir"},
	/* git prunes a worktree that is not locked, and whose gitdir leads nowhere. */
	{FS_GUARD, ".git/worktrees/*/gitdir"},
	{FS_GUARD, ".git/worktrees/*/locked"},
	{FS_GUARD, ".git/modules/**/worktrees/*/gitdir"},
	{FS_GUARD, ".git/modules/**/worktrees/*/locked"},
	/* A submodule's name may hold slashes, and a linked worktree has submodules of its own. */
	{FS_GUARD, ".git/modules/**/hooks"},
	{FS_GUARD, ".git/modules/**/config"},
	{FS_GUARD, ".git/modules/**/config.worktree"},
	{FS_GUARD, ".git/modules/**/commondir"},
	{FS_GUARD, ".git/worktrees/*/modules/**/hooks"},
	{FS_GUARD, ".git/worktrees/*/modules/**/config"},
	{FS_GUARD, ".git/worktrees/*/modules/**/config.worktree"},
	{FS_GUARD, ".git/worktrees/*/modules/**/commondir"},
};

static void set_add(struct fs_step_set *set, unsigned step)
{
	set->words[step / 64] |= UINT64_C(1) << step % 64;
}

static bool set_has(const struct fs_step_set *set, unsigned step)
{
	return set->words[step / 64] >> step % 64 & 1;
}

/* Adds a step, and those that follow when `**` stands for no name at all. */
static void set_enter(const struct fs_rules *rules, struct fs_step_set *set, unsigned step)
{
	set_add(set, step);
	while (rules->steps[step].type == FS_STEP_ANY_DEPTH)
		set_add(set, ++step);
}

static int add_step(struct fs_rules *rules, enum fs_rule_kind kind, const char *name, size_t length,
		    struct error *err)
{
	struct fs_step step = {.type = FS_STEP_LITERAL, .kind = kind};
	char folded[NAME_MAX + 1];

	if (length > NAME_MAX)
		return error_set(err, EINVAL, "a name in it is longer than %d bytes", NAME_MAX);
	if (rules->step_count + 2 > FS_MAX_STEPS)
		return error_set(err, E2BIG, "too many patterns; join some with wildcards");
	fs_fold_name(name, length, folded);
	if (!strcmp(folded, ".") || !strcmp(folded, ".."))
		return error_set(err, EINVAL,
				 "write it without . and .., from the top of the share");
	if (!strcmp(folded, "**"))
		step.type = FS_STEP_ANY_DEPTH;
	else if (strpbrk(folded, "*?[\\"))
		step.type = FS_STEP_GLOB;
	step.text = strdup(folded);
	if (!step.text)
		return error_sys(err, "cannot store it");
	rules->steps[rules->step_count++] = step;
	return 0;
}

int fs_rules_add(struct fs_rules *rules, enum fs_rule_kind kind, const char *pattern,
		 struct error *err)
{
	const char *rest = strncmp(pattern, "./", 2) ? pattern : pattern + 1;
	struct fs_step_set *starts = *rest == '/' ? &rules->anchored : &rules->floating;
	unsigned first = rules->step_count;

	while (*(rest += strspn(rest, "/"))) {
		size_t length = strcspn(rest, "/");

		if (add_step(rules, kind, rest, length, err) < 0)
			return error_prefix(err, "pattern '%s'", pattern);
		rest += length;
	}
	if (rules->step_count == first)
		return error_set(err, EINVAL, "pattern '%s' names nothing; '*' means everything",
				 pattern);

	/* Verdicts reach down anyway, so a last `**` need only match one name. */
	if (rules->steps[rules->step_count - 1].type == FS_STEP_ANY_DEPTH)
		rules->steps[rules->step_count - 1].type = FS_STEP_GLOB;
	rules->steps[rules->step_count++] = (struct fs_step){.type = FS_STEP_END, .kind = kind};
	/* A leading `**` is what floating means. Left in, it would begin at every path. */
	for (; rules->steps[first].type == FS_STEP_ANY_DEPTH; first++)
		starts = &rules->floating;
	set_add(starts, first);
	rules->hides |= kind == FS_HIDE;
	return 0;
}

void fs_put_literal(struct buf *pattern, const char *path)
{
	for (; *path; path++)
		buf_printf(pattern, strchr("*?[\\", *path) ? "\\%c" : "%c", *path);
}

int fs_rules_init(struct fs_rules *rules, struct error *err)
{
	memset(rules, 0, sizeof(*rules));
	for (size_t i = 0; i < ARRAY_SIZE(defaults); i++) {
		if ((defaults[i].kind == FS_GUARD_ENTRY || defaults[i].kind == FS_UNPROTECT) &&
		    !strncmp(defaults[i].pattern, ".git", strlen(".git")))
			set_add(&rules->git_passes, rules->step_count);
		if (fs_rules_add(rules, defaults[i].kind, defaults[i].pattern, err) < 0)
			return -1;
	}
	return 0;
}

void fs_rules_destroy(struct fs_rules *rules)
{
	while (rules->step_count)
		free(rules->steps[--rules->step_count].text);
}

/* What a rule does in this share: FS_PROTECT, FS_SHADOW or FS_UNPROTECT; or FS_HIDE for none. */
static enum fs_rule_kind effect_of(enum fs_rule_kind kind, enum fs_guards guards)
{
	if (kind < FS_GUARD)
		return kind;
	if (guards == FS_GUARDS_SHADOW)
		return FS_SHADOW;
	return guards == FS_GUARDS_PROTECT && kind != FS_GUARD_PROJECT ? FS_PROTECT : FS_HIDE;
}

static void try_step(const struct fs_rules *rules, struct fs_match *match, unsigned index,
		     const char *name)
{
	const struct fs_step *step = &rules->steps[index];

	if (step->type == FS_STEP_ANY_DEPTH) {
		set_enter(rules, &match->pending, index);
		return;
	}
	if (step->type == FS_STEP_GLOB ? fnmatch(step->text, name, 0) == FNM_NOMATCH
				       : *step->text != *name || strcmp(step->text, name) != 0)
		return;
	enum fs_rule_kind effect = effect_of(step->kind, match->guards);

	if (step[1].type != FS_STEP_END) {
		set_enter(rules, &match->pending, index + 1);
	} else if (step->kind == FS_HIDE) {
		match->hidden = true;
	} else if (effect != FS_HIDE && index + 1 > match->deciding_step) {
		match->deciding_step = index + 1;
		match->protected = effect == FS_PROTECT;
		match->shadowed = effect == FS_SHADOW;
	}
}

void fs_match_descend(const struct fs_rules *rules, struct fs_match *match, const char *path)
{
	char name[NAME_MAX + 1];

	while (*path) {
		const char *end = strchrnul(path, '/');
		struct fs_step_set tried = match->pending;
		/* A directory called .git must be no way into .claude/skills, for example. */
		bool is_beneath_shadow = match->shadowed &&
					 rules->steps[match->deciding_step].kind != FS_GUARD_ENTRY;

		fs_fold_name(path, MIN((size_t)(end - path), NAME_MAX), name);
		match->pending = (struct fs_step_set){0};
		for (unsigned word = 0; word * 64 < rules->step_count; word++) {
			uint64_t bits = tried.words[word] | rules->floating.words[word];

			if (is_beneath_shadow)
				bits &= ~rules->git_passes.words[word];
			for (; bits; bits &= bits - 1)
				try_step(rules, match, word * 64 + (unsigned)__builtin_ctzll(bits),
					 name);
		}
		path = end + (*end == '/');
	}
}

struct fs_match fs_match_share(const struct fs_rules *rules, const char *host_path)
{
	struct fs_match above = {0};
	struct fs_match top = {.pending = rules->anchored};

	fs_match_descend(rules, &above, host_path);
	for (unsigned step = 0; step < rules->step_count; step++)
		if (set_has(&above.pending, step) && rules->steps[step].kind != FS_UNPROTECT)
			set_add(&top.pending, step);
	return top;
}

/* Whether a pattern with this effect is part-way through, and not overruled by a later one. */
static bool leads_to(const struct fs_rules *rules, const struct fs_match *match,
		     enum fs_rule_kind effect)
{
	for (unsigned step = match->deciding_step; step < rules->step_count; step++)
		if (set_has(&match->pending, step) &&
		    effect_of(rules->steps[step].kind, match->guards) == effect)
			return true;
	return false;
}

bool fs_match_allows(const struct fs_rules *rules, const struct fs_match *match, unsigned type)
{
	return !match->hidden && !match->protected &&
	       !(S_ISLNK(type) && leads_to(rules, match, FS_PROTECT));
}

bool fs_match_shadows(const struct fs_rules *rules, const struct fs_match *match, unsigned type)
{
	if (S_ISLNK(type) && leads_to(rules, match, FS_SHADOW))
		return true;
	return match->shadowed &&
	       !(S_ISDIR(type) && rules->steps[match->deciding_step].kind == FS_GUARD_ENTRY);
}
