import accessibility from 'eslint-plugin-jsx-a11y';
import typescript from 'typescript-eslint';

export default [
  ...typescript.configs.recommendedTypeChecked,
  accessibility.flatConfigs.recommended,
  {
    languageOptions: { parserOptions: { projectService: true } },
    // A log that scrolls must be reachable by keyboard.
    rules: { 'jsx-a11y/no-noninteractive-tabindex': ['error', { roles: ['log'] }] }
  }
];
