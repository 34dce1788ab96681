/** A notification when a job ends, and one for a whole array. */
import { Notification } from '@jupyterlab/apputils';

import { Actions } from './actions';
import { counts, jobState } from './jobWords';
import { Model } from './model';
import { trans } from './translation';
import { IJob, IJobArray } from './wire';
import { shortened } from './words';

const SUCCESS_SHOWN_MS = 15000;

function tell(entry: IJob | IJobArray, actions: Actions, showPanel: () => void): void {
  const name = shortened(entry.name);
  const isArray = 'counts' in entry;
  const message = isArray
    ? trans.__('Array %1 (%2) has ended: %3.', entry.id, name, counts(entry))
    : trans.__('Job %1 (%2) has ended: %3.', entry.id, name, jobState(entry));
  const states = isArray ? Object.keys(entry.counts) : [entry.state];
  const type = states.includes('failed') ? 'error' : states.includes('cancelled') ? 'info' : 'success';
  const buttons = [{ label: trans.__('Show jobs'), callback: showPanel }];
  if (!isArray && actions.outputOf(entry)) {
    buttons.unshift({ label: trans.__('Open output'), callback: () => actions.openOutput(entry) });
  }
  Notification.emit(message, type, { autoClose: type === 'error' ? false : SUCCESS_SHOWN_MS, actions: buttons });
}

/** What has ended since this browser last had JupyterLab open is told too. */
export function tellOfEndedJobs(model: Model, actions: Actions, showPanel: () => void): void {
  const key = model.storageKey('last-ended');
  let since = Number(localStorage.getItem(key));
  const told = new Set<string>();
  model.changed.connect(() => {
    if (model.state?.link !== 'up') {
      return;
    }
    since ||= model.now;
    let latest = Math.max(since, Number(localStorage.getItem(key)));
    // An executor's results go straight to the cell that waits for them.
    for (const entry of model.jobsAndArrays.filter(each => each.kind !== 'call')) {
      if (entry.ended && entry.ended > since && !told.has(entry.id)) {
        told.add(entry.id);
        latest = Math.max(latest, entry.ended);
        tell(entry, actions, showPanel);
      }
    }
    localStorage.setItem(key, String(latest));
  });
}
