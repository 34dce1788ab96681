/** Clicking or typing in a parked notebook's code starts its resume, to be back before Shift-Enter. */
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';

import { Model } from './model';

const REPEAT_MS = 1000;

export function resumeOnTyping(model: Model, notebooks: INotebookTracker): void {
  const follow = (panel: NotebookPanel) => {
    let sentAt = 0;
    const returned = (event: Event) => {
      const kernel_id = panel.sessionContext.session?.kernel?.id;
      const parked = model.state?.claim?.processes.some(p => p.kernel_id === kernel_id && p.parked);
      const code = (event.target as Element).closest('.jp-CodeCell .jp-Editor');
      if (parked && code && model.settings.typing !== 'off' && Date.now() - sentAt > REPEAT_MS) {
        sentAt = Date.now();
        const route = model.settings.typing === 'always' ? 'resume' : 'typing';
        const if_slow = model.settings.typing === 'slow';
        // If this fails, the cell's own call will ask.
        model.request(route, { kernel_id, if_slow }).catch(() => undefined);
      }
    };
    panel.content.node.addEventListener('pointerdown', returned, true);
    panel.content.node.addEventListener('beforeinput', returned, true);
  };
  notebooks.forEach(follow);
  notebooks.widgetAdded.connect((_, panel) => follow(panel));
}
