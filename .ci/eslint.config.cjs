// CommonJS, because `require` finds the packages through NODE_PATH and `import` does not.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" } },
  { files: ["src/**/*.js"], languageOptions: { globals: globals.browser } },
  { ignores: ["src/**"], languageOptions: { globals: globals.node } },
];
