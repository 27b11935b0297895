/* A sandbox's allow-list, against a model that is a set. */
#include "sandbox/settings/rules.h"

#include "tests/support/check.h"

/* Two spellings of each rule. */
static const char *const spellings[][2] = {{"a.test", "A.test."},
					   {"*.a.test", "*.A.TEST"},
					   {"a.test:22", "a.test.:22"},
					   {"10.0.0.1:80", "10.0.0.1/32:80"}};

static void assert_list_is(const tinyvm_config *config, unsigned model)
{
	AUTO_RECORD struct record list = {0};

	rules_list(config, &list);
	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
		assert_int_equal(rules_include(&list, spellings[i][0]), model >> i & 1);
	assert_null(record_get(&list, RULES_KEY, (size_t)__builtin_popcount(model)));
}

TEST(the_list_is_what_was_allowed_and_not_denied_since_even_after_a_start_replaces_the_settings)
{
	FOR_SEEDS (100) {
		AUTO_CONFIG tinyvm_config given = {0}, config = {0};
		unsigned model = 3;

		assert_ok(tinyvm_config_set(&given, "allow", spellings[0][0], &check_err));
		assert_ok(tinyvm_config_set(&given, "allow", spellings[1][1], &check_err));
		config_copy(&config, &given, 0);
		for (int step = 0; step < 20; step++) {
			uint32_t which = random_below(ARRAY_SIZE(spellings)),
				 action = random_below(3);
			const char *rule = spellings[which][random_below(2)];

			if (action == 0) {
				assert_ok(rules_add(&config, "box", rule, &check_err));
				model |= 1U << which;
			} else if (action == 1) {
				assert_int_equal(rules_remove(&config, "box", rule, &check_err) ==
							 0,
						 model >> which & 1);
				model &= ~(1U << which);
			} else {
				config_restart(&config, &given, true);
			}
			assert_list_is(&config, model);
		}
	}
}

int main(void)
{
	return check_run(NULL, NULL);
}
