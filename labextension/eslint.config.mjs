import accessibility from 'eslint-plugin-jsx-a11y';
import typescript from 'typescript-eslint';

export default [
  ...typescript.configs.recommendedTypeChecked,
  accessibility.flatConfigs.recommended,
  {
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      // A log that scrolls must be reachable by keyboard.
      'jsx-a11y/no-noninteractive-tabindex': ['error', { roles: ['log'] }],
      'no-restricted-properties': [
        'error',
        { object: 'Notification', property: 'update', message: 'It can be lost. Dismiss, and emit anew.' }
      ]
    }
  }
];
