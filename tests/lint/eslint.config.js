// ESLint's recommended rules, and a few more. `make lint` puts the modules on the NODE_PATH.
'use strict';

const globals = require('globals');

const BROWSER = 'tools/console/assets/*.js';

module.exports = [
  require('@eslint/js').configs.recommended,
  {
    rules: {
      'eqeqeq': ['error', 'smart'],
      'no-var': 'error',
      'prefer-const': ['error', { destructuring: 'all' }],
    },
  },
  { files: ['**/*.mjs'], languageOptions: { globals: globals.nodeBuiltin } },
  {
    files: ['**/*.js'],
    ignores: [BROWSER],
    languageOptions: { sourceType: 'commonjs', globals: globals.node },
  },
  { files: [BROWSER], languageOptions: { globals: globals.browser } },
  {
    files: ['**/*.ts', '**/*.mts'],
    languageOptions: { parser: require('@typescript-eslint/parser') },
    // These know nothing of types and overloads, and tsc checks the same.
    rules: { 'no-undef': 'off', 'no-redeclare': 'off', 'no-unused-vars': 'off' },
  },
];
