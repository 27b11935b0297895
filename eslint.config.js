import js from "@eslint/js";
import typescript from "typescript-eslint";

const GLOBALS = "AbortSignal Buffer URL WebSocket clearTimeout console document fetch getComputedStyle localStorage location navigator parent process setTimeout window";

export default typescript.config(
  { ignores: ["build"] },
  js.configs.recommended,
  {
    files: ["**/*.mjs"],
    languageOptions: { globals: Object.fromEntries(GLOBALS.split(" ").map((name) => [name, "readonly"])) },
  },
  {
    files: ["**/*.ts", "**/*.mts"],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
    },
  },
);
