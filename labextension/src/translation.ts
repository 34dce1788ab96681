/** JupyterLab's translator, for every text that the widget itself writes. */
import { ITranslator, nullTranslator, TranslationBundle } from '@jupyterlab/translation';

const DOMAIN = 'jupyter_gpufrac';

export let trans: TranslationBundle = nullTranslator.load(DOMAIN);

export function translateWith(translator: ITranslator): void {
  trans = translator.load(DOMAIN);
}
