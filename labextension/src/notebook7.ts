/** Notebook 7 has no status bar. The item goes in its top bar, or on a phone, which hides that, in the toolbar. */
import { JupyterFrontEnd } from '@jupyterlab/application';
import { INotebookTracker } from '@jupyterlab/notebook';
import { ReactWidget } from '@jupyterlab/ui-components';

const LAST = 1000;

export function showWithoutStatusBar(app: JupyterFrontEnd, notebooks: INotebookTracker | null, newItem: () => ReactWidget): void {
  let item: ReactWidget | undefined;
  const place = () => {
    item?.dispose();
    item = newItem();
    item.id = 'gpufrac-status';
    if (app.format === 'mobile' && notebooks?.currentWidget) {
      notebooks.currentWidget.toolbar.insertItem(0, item.id, item);
    } else {
      app.shell.add(item, 'top', { rank: LAST });
    }
  };
  app.formatChanged.connect(place);
  notebooks?.currentChanged.connect(place);
  place();
}
